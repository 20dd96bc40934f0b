#include "models/sam/rewind.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "base/fail.h"

namespace warploom::sam {
namespace {

template <typename T>
std::string_view bytes_of(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

}  // namespace

void ScratchStack::push(std::string_view record) {
  const std::int64_t length = std::ssize(record);
  file_.write(record);
  file_.write(bytes_of(std::span(&length, 1)));
  size_ += length + static_cast<std::int64_t>(sizeof length);
}

std::string ScratchStack::pop() {
  std::int64_t length = 0;
  size_ -= sizeof length;
  file_.read_at(size_, &length, sizeof length);
  size_ -= length;
  std::string record(length, '\0');
  file_.read_at(size_, record.data(), record.size());
  return record;
}

ReversedVideo::ReversedVideo(VideoReader& video, std::int64_t last, std::int64_t budget)
    : video_(video), next_(last) {
  for (std::int64_t index = 0; index <= last; ++index) {
    const std::optional<VideoFrame> frame = video_.read();
    if (!frame) reject_frame(last, index);
    shape_ = frame->image.array().shape();
    stretch_ = std::max<std::int64_t>(budget / element_count(shape_), 1);
    if (index % stretch_ == 0) starts_.push_back(frame->time);
    if (index / stretch_ == last / stretch_) frames_.push(bytes_of(frame->image.pixels()));
  }
}

void ReversedVideo::load_stretch() {
  frames_ = {};
  video_.seek(starts_[next_ / stretch_]);
  for (std::int64_t i = 0; i < stretch_; ++i) {
    const std::optional<VideoFrame> frame = video_.read();
    if (!frame || (i == 0 && frame->time != starts_[next_ / stretch_]) ||
        frame->image.array().shape() != shape_) {
      fail(ErrorKind::bad_data,
           "the video gave other frames when it was read again, so it can only be tracked forward");
    }
    frames_.push(bytes_of(frame->image.pixels()));
  }
}

std::optional<TrackedFrame> ReversedVideo::read() {
  if (next_ < 0) return std::nullopt;
  if (frames_.empty()) load_stretch();
  const std::string record = frames_.pop();
  Array pixels(DType::u8, shape_);
  std::memcpy(pixels.mutable_bytes().data(), record.data(), record.size());
  return TrackedFrame{.index = next_--, .image = Image(std::move(pixels))};
}

std::string pack_objects(const TrackedObjects& objects) {
  nlohmann::json list = nlohmann::json::array();
  for (const TrackedObject& object : objects)
    list.push_back({object.id, object.label, object.score, object.mask.runs()});
  std::string record;
  nlohmann::json::to_cbor(list, record);
  return record;
}

TrackedObjects unpack_objects(std::string_view record, int width, int height) {
  TrackedObjects objects;
  for (const nlohmann::json& fields : nlohmann::json::from_cbor(record)) {
    const BinaryMask mask =
        BinaryMask::from_runs(width, height, fields[3].get<std::vector<std::int64_t>>());
    objects.push_back({{fields[1].get<std::string>(), fields[2].get<double>(), mask.bounds(), mask},
                       fields[0].get<int>()});
  }
  return objects;
}

void reject_frame(std::int64_t frame, std::int64_t frames) {
  reject("there is no frame {}: the video has {} frames, which count from 0", frame, frames);
}

}  // namespace warploom::sam
