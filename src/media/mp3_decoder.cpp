// libsndfile reads MP3 through this same library, but lets it print, and stops at a length that is
// only a guess for files without a length tag.

#include <mpg123.h>

#include <algorithm>
#include <string>

#include "base/fail.h"
#include "media/decoder.h"

namespace warploom::media {
namespace {

class Mp3Decoder final : public Decoder {
 public:
  Mp3Decoder(ByteStream stream, std::int64_t offset, Reporter reporter)
      : stream_(stream.rest(offset)), reporter_(std::move(reporter)) {
    if (!handle_) fail(ErrorKind::out_of_memory, "cannot create an MP3 decoder");
    check(mpg123_param(handle(), MPG123_ADD_FLAGS, MPG123_QUIET | MPG123_SKIP_ID3V2, 0));
    check(mpg123_param(handle(), MPG123_RESYNC_LIMIT, -1, 0));
    check(mpg123_format_none(handle()));
    check(mpg123_format2(handle(), 0, MPG123_MONO | MPG123_STEREO, MPG123_ENC_FLOAT_32));
    check(mpg123_open_feed(handle()));
    if (!decode_frame()) {
      fail(ErrorKind::bad_data, "{} is not valid MP3: it holds no audio frame", stream_.name());
    }
  }

  AudioLayout layout() const override { return layout_; }

  std::size_t read(std::span<float> samples) override {
    std::size_t filled = 0;
    while (filled < samples.size() && (!pending_.empty() || decode_frame())) {
      const std::size_t count = std::min(pending_.size(), samples.size() - filled);
      std::copy_n(pending_.begin(), count, samples.data() + filled);
      pending_ = pending_.subspan(count);
      filled += count;
    }
    return filled / layout_.channels;
  }

  bool next_part() override {
    if (!next_layout_) return false;
    layout_ = *next_layout_;
    next_layout_.reset();
    return true;
  }

  std::optional<ByteStream> remainder() override { return remainder_; }

 private:
  mpg123_handle* handle() const { return handle_.get(); }

  void check(int result) const {
    if (result == MPG123_OK) return;
    fail(ErrorKind::bad_data, "cannot decode {} as MP3: {}", stream_.name(),
         mpg123_strerror(handle()));
  }

  /// Sets `pending_`, or returns false at the end of a part.
  bool decode_frame() {
    while (!next_layout_ && !remainder_) {
      off_t index = 0;
      unsigned char* audio = nullptr;
      std::size_t bytes = 0;
      const int result = mpg123_decode_frame(handle(), &index, &audio, &bytes);
      const bool follows_on = result == MPG123_OK && mpg123_framepos(handle()) == next_frame_;
      if (!follows_on && finds_other_file()) return false;
      if (result == MPG123_DONE || (result == MPG123_NEED_MORE && !feed())) return false;
      if (result == MPG123_NEED_MORE) continue;
      if (result == MPG123_NEW_FORMAT) {
        take_format();
        continue;
      }
      check(result);
      notice_gap();
      pending_ = {reinterpret_cast<const float*>(audio), bytes / sizeof(float)};
      if (!pending_.empty()) return true;
    }
    return false;
  }

  /// A pipe is only peeked at, so that what follows the last frame can still go to another decoder.
  bool feed() {
    constexpr std::int64_t block_bytes = 1 << 14;
    if (const std::int64_t done = fed_ - 2 * block_bytes - dropped_; done > 0) {
      stream_ = stream_.rest(done);
      dropped_ += done;
    }
    const std::string block = stream_.peek(fed_ - dropped_, block_bytes);
    if (block.empty()) return false;
    fed_ += std::ssize(block);
    check(
        mpg123_feed(handle(), reinterpret_cast<const unsigned char*>(block.data()), block.size()));
    return true;
  }

  bool finds_other_file() {
    if (next_frame_ == 0 || next_frame_ < dropped_) return false;
    const std::optional<std::int64_t> start = find_file_after_mp3(stream_, next_frame_ - dropped_);
    if (start) remainder_ = stream_.rest(*start);
    return start.has_value();
  }

  void take_format() {
    long rate = 0;
    int channels = 0;
    check(mpg123_getformat(handle(), &rate, &channels, nullptr));
    if (layout_.rate != 0) {
      if (rate != layout_.rate || channels != layout_.channels) {
        next_layout_ = {static_cast<int>(rate), channels};
      }
      return;
    }
    layout_ = {static_cast<int>(rate), channels};
    // As it is not told the size of the file, the library knows a length only from a length tag.
    if (const off_t frames = mpg123_length(handle()); frames > 0) layout_.frames = frames;
  }

  /// The library skips what it cannot parse, and only the positions of the frames show it.
  void notice_gap() {
    mpg123_frameinfo frame{};
    check(mpg123_info(handle(), &frame));
    const std::int64_t start = mpg123_framepos(handle());
    if (next_frame_ > 0 && start > next_frame_ && !std::exchange(warned_, true)) {
      reporter_.warn(fmt::format("{} is damaged or joined near {:.1f} s; skipping what is not MP3",
                                 stream_.name(),
                                 static_cast<double>(mpg123_tell(handle())) / layout_.rate));
    }
    next_frame_ = start + frame.framesize;
  }

  ByteStream stream_;  ///< Without the first `dropped_` of the bytes that were fed.
  std::int64_t dropped_ = 0, fed_ = 0;
  std::optional<ByteStream> remainder_;
  Reporter reporter_;
  std::unique_ptr<mpg123_handle, void (*)(mpg123_handle*)> handle_{mpg123_new(nullptr, nullptr),
                                                                   mpg123_delete};
  AudioLayout layout_;
  std::optional<AudioLayout> next_layout_;
  std::span<const float> pending_;
  std::int64_t next_frame_ = 0;
  bool warned_ = false;
};

}  // namespace

std::unique_ptr<Decoder> open_mp3(ByteStream stream, std::int64_t offset,
                                  const Reporter& reporter) {
  return std::make_unique<Mp3Decoder>(std::move(stream), offset, reporter);
}

}  // namespace warploom::media
