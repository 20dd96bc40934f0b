#include <sndfile.h>

#include <algorithm>
#include <cstdio>
#include <exception>

#include "base/fail.h"
#include "media/containers.h"
#include "media/decoder.h"

namespace warploom::media {
namespace {

/// Stands for the length of a pipe; libsndfile can still add to it.
constexpr std::int64_t endless = std::int64_t{1} << 56;

/// A range of a stream, shown to libsndfile as a whole file.
struct Window {
  ByteStream* stream = nullptr;
  std::int64_t start = 0;
  std::int64_t length = 0;
  std::int64_t position = 0;
  std::exception_ptr exception;  ///< Held here, as it cannot pass through libsndfile's C frames.

  static Window& of(void* context) { return *static_cast<Window*>(context); }
  static sf_count_t size(void* context) { return of(context).length; }
  static sf_count_t tell(void* context) { return of(context).position; }

  static sf_count_t seek(sf_count_t offset, int whence, void* context) {
    Window& self = of(context);
    const std::int64_t base = whence == SEEK_SET   ? 0
                              : whence == SEEK_CUR ? self.position
                                                   : self.length;
    if (offset < -base || offset > endless - base) return -1;
    return self.position = base + offset;
  }

  static sf_count_t read(void* buffer, sf_count_t count, void* context) {
    Window& self = of(context);
    count = std::min(count, self.length - self.position);
    if (count <= 0) return 0;
    try {
      count = static_cast<sf_count_t>(self.stream->read(self.start + self.position, buffer, count));
      self.position += count;
      return count;
    } catch (...) {
      self.exception = std::current_exception();
      return 0;
    }
  }
};

class SndfileDecoder final : public Decoder {
 public:
  SndfileDecoder(ByteStream stream, const Reporter& reporter) : stream_(std::move(stream)) {
    if (const std::optional<WavData> data = find_wav_data(stream_); data && data->frame_bytes > 0) {
      open_wav(*data);
      return;
    }
    stream_.make_seekable();
    open(0, *stream_.size());
    if (info_.frames < endless) frames_ = info_.frames;
    check_ogg_ending(stream_, reporter);
  }

  AudioLayout layout() const override { return {info_.samplerate, info_.channels, frames_}; }

  std::size_t read(std::span<float> samples) override {
    const sf_count_t wanted = std::ssize(samples) / info_.channels;
    const sf_count_t frames = sf_readf_float(file_.get(), samples.data(), wanted);
    if (window_.exception) std::rethrow_exception(window_.exception);
    position_ += frames;
    // A file that is cut short fails in its last frame. The caller reports the missing length.
    const bool cut_short = frames < wanted && window_.position >= window_.length && position_ > 0 &&
                           frames_.has_value();
    if (sf_error(file_.get()) != SF_ERR_NO_ERROR && !cut_short) {
      fail(ErrorKind::bad_data, "{} is damaged near {:.1f} s: {}", stream_.name(),
           static_cast<double>(position_) / info_.samplerate, sf_strerror(file_.get()));
    }
    return static_cast<std::size_t>(frames);
  }

 private:
  /// Reads the header and the samples as two files, the second raw. Then no length in the header
  /// can hide samples, there is no limit of 4 GiB, and a pipe needs no seeking.
  void open_wav(const WavData& data) {
    open(0, data.offset);
    info_ = {.samplerate = info_.samplerate,
             .channels = info_.channels,
             .format = SF_FORMAT_RAW | SF_ENDIAN_LITTLE | (info_.format & SF_FORMAT_SUBMASK)};
    const std::int64_t present = stream_.size().value_or(endless) - data.offset;
    const std::int64_t stated = data.bytes.value_or(present);
    open(data.offset, std::min(stated, present));
    if (data.bytes || stream_.size()) frames_ = stated / data.frame_bytes;
  }

  void open(std::int64_t start, std::int64_t length) {
    file_.reset();
    window_ = {&stream_, start, length};
    SF_VIRTUAL_IO callbacks{Window::size, Window::seek, Window::read, nullptr, Window::tell};
    file_.reset(sf_open_virtual(&callbacks, SFM_READ, &info_, &window_));
    if (window_.exception) std::rethrow_exception(window_.exception);
    if (file_) return;
    if (sf_error(nullptr) == SF_ERR_UNRECOGNISED_FORMAT) {
      fail(ErrorKind::bad_data,
           "{} is not audio in a known format; give WAV, FLAC, MP3, Ogg Vorbis or Opus",
           stream_.name());
    }
    fail(ErrorKind::bad_data,
         "cannot decode {0}, which is damaged or uses another codec ({1}); try `ffmpeg -i \"{0}\" "
         "audio.flac`",
         stream_.name(), sf_strerror(nullptr));
  }

  ByteStream stream_;
  Window window_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file_{nullptr, sf_close};
  std::optional<std::int64_t> frames_;
  std::int64_t position_ = 0;
};

}  // namespace

std::unique_ptr<Decoder> open_sndfile(ByteStream stream, const Reporter& reporter) {
  return std::make_unique<SndfileDecoder>(std::move(stream), reporter);
}

}  // namespace warploom::media
