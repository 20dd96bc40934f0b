#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "base/fail.h"
#include "base/files.h"
#include "media/file_names.h"
#include "media/video/frame_source.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;

/// With each run of digits at one width, so that 9 sorts before 10.
std::string padded_numbers(std::string_view name) {
  constexpr std::string_view digits = "0123456789";
  std::string padded;
  while (!name.empty()) {
    const std::string_view number = name.substr(0, name.find_first_not_of(digits));
    padded += number.empty() ? std::string(1, name[0]) : fmt::format("{:0>20}", number);
    name.remove_prefix(std::max<std::size_t>(number.size(), 1));
  }
  return padded;
}

class FrameFolder final : public media::FrameSource {
 public:
  FrameFolder(const fs::path& folder, double rate) : rate_(rate) {
    std::error_code error;
    std::set<std::pair<std::string, std::string>> in_order;
    for (const auto& entry : fs::directory_iterator(folder, error)) {
      const fs::path& path = entry.path();
      if (path.filename().string().starts_with('.') || media::names_segment_result(path)) continue;
      if (media::names_image(path))
        in_order.emplace(padded_numbers(path.filename().string()), path.string());
    }
    if (error) fail_on_file("read the folder", folder, error.value());
    if (in_order.empty()) fail(ErrorKind::not_found, "{} holds no image", folder.string());
    for (const auto& [key, name] : in_order) files_.push_back(name);
  }

  std::optional<VideoFrame> read() override {
    if (next_ >= files_.size()) return std::nullopt;
    VideoFrame frame{static_cast<double>(next_) / rate_, to_rgb(read_image(files_[next_]))};
    const Shape& shape = frame.image.array().shape();
    if (shape_.empty()) shape_ = shape;
    if (shape != shape_) {
      fail(ErrorKind::bad_data, "{} has {}x{} pixels, and the frames before it have {}x{}",
           files_[next_], shape[1], shape[0], shape_[1], shape_[0]);
    }
    ++next_;
    return frame;
  }

  void seek(double time) override {
    next_ = static_cast<std::size_t>(
        std::clamp(std::ceil(time * rate_ - 1e-6), 0.0, static_cast<double>(files_.size())));
  }

  std::int64_t expected_frames() const override { return std::ssize(files_); }

 private:
  std::vector<std::string> files_;
  double rate_;
  std::size_t next_ = 0;
  Shape shape_;
};

}  // namespace

VideoReader::VideoReader(const fs::path& path, const VideoReadOptions& options) {
  if (!(options.frame_rate >= 1e-3 && options.frame_rate <= 1e4))
    reject("the frame rate must be from 0.001 to 10000, not {}", options.frame_rate);
  std::error_code error;
  source_ = fs::is_directory(path, error) ? std::make_unique<FrameFolder>(path, options.frame_rate)
                                          : media::open_video_file(path, options.reporter);
}

VideoReader::VideoReader(VideoReader&&) noexcept = default;
VideoReader& VideoReader::operator=(VideoReader&&) noexcept = default;
VideoReader::~VideoReader() = default;

std::optional<VideoFrame> VideoReader::read() { return source_->read(); }

void VideoReader::seek(double time) {
  if (!std::isfinite(time)) reject("cannot seek to {} seconds", time);
  source_->seek(time);
}

std::int64_t VideoReader::expected_frames() const { return source_->expected_frames(); }

}  // namespace warploom
