#include <sndfile.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <exception>
#include <vector>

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

/// Where Vorbis and Opus keep each channel of WAV's order, for three to eight channels.
constexpr std::array<std::array<int, 8>, 6> vorbis_places{{{0, 2, 1},
                                                           {0, 1, 2, 3},
                                                           {0, 2, 1, 3, 4},
                                                           {0, 2, 1, 5, 3, 4},
                                                           {0, 2, 1, 6, 5, 3, 4},
                                                           {0, 2, 1, 7, 5, 6, 3, 4}}};

class SndfileDecoder final : public Decoder {
 public:
  explicit SndfileDecoder(ByteStream stream) : stream_(std::move(stream)) {}

  bool open_whole() {
    if (!open(0, stream_.size().value_or(0))) return false;
    // libsndfile fails on the ALAC that other programs write, and only once it is read.
    const int codec = info_.format & SF_FORMAT_SUBMASK;
    if (codec >= SF_FORMAT_ALAC_16 && codec <= SF_FORMAT_ALAC_32) return false;
    if (info_.frames < endless) frames_ = info_.frames;
    has_centre_ = finds_centre();
    reorders_ = info_.channels >= 3 && info_.channels <= 8 && has_vorbis_order(stream_);
    return true;
  }

  /// Reads the header and the samples as two files, the second raw. Then no length in the header
  /// can hide samples, there is no limit of 4 GiB, and a pipe needs no seeking.
  void open_wav(const WavData& data) {
    if (!open(0, data.offset)) fail_to_open();
    has_centre_ = finds_centre();
    info_ = {.samplerate = info_.samplerate,
             .channels = info_.channels,
             .format = SF_FORMAT_RAW | SF_ENDIAN_LITTLE | (info_.format & SF_FORMAT_SUBMASK)};
    const std::int64_t present = stream_.size().value_or(endless) - data.offset;
    const std::int64_t stated = data.bytes.value_or(present);
    if (!open(data.offset, std::min(stated, present))) fail_to_open();
    if (data.bytes || stream_.size()) frames_ = stated / data.frame_bytes;
    if (data.bytes) wav_end_ = std::max(data.file_end, data.offset + stated);
  }

  AudioLayout layout() const override {
    return {info_.samplerate, info_.channels, frames_, has_centre_};
  }

  std::optional<ByteStream> remainder() override {
    if (!wav_end_) return std::nullopt;
    ByteStream rest = stream_.rest(*wav_end_);
    // A byte may pad the file to an even length.
    const std::size_t start = rest.peek(0, 5).find("RIFF");
    if (start != std::string::npos) return rest.rest(static_cast<std::int64_t>(start));
    if (starts_recording(rest)) return rest;
    return std::nullopt;
  }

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
    if (reorders_) reorder(samples.first(frames * info_.channels));
    return static_cast<std::size_t>(frames);
  }

 private:
  bool open(std::int64_t start, std::int64_t length) {
    file_.reset();
    window_ = {&stream_, start, length};
    SF_VIRTUAL_IO callbacks{Window::size, Window::seek, Window::read, nullptr, Window::tell};
    file_.reset(sf_open_virtual(&callbacks, SFM_READ, &info_, &window_));
    if (window_.exception) std::rethrow_exception(window_.exception);
    return file_ != nullptr;
  }

  [[noreturn]] void fail_to_open() const {
    fail(ErrorKind::bad_data, "cannot decode {}, whose header is damaged: {}", stream_.name(),
         sf_strerror(nullptr));
  }

  /// Without a map, the count of channels implies their places.
  bool finds_centre() const {
    if (info_.channels <= centre_channel) return false;
    std::vector<int> map(info_.channels);
    const auto bytes = static_cast<int>(map.size() * sizeof(int));
    // For AIFF whose map comes first, as ffmpeg's does, libsndfile gives memory that it never set.
    if ((info_.format & SF_FORMAT_TYPEMASK) == SF_FORMAT_AIFF ||
        sf_command(file_.get(), SFC_GET_CHANNEL_MAP_INFO, map.data(), bytes) != SF_TRUE) {
      return implies_centre(info_.channels);
    }
    return map[centre_channel] == SF_CHANNEL_MAP_CENTER ||
           map[centre_channel] == SF_CHANNEL_MAP_FRONT_CENTER;
  }

  void reorder(std::span<float> samples) const {
    const std::array<int, 8>& places = vorbis_places.at(info_.channels - 3);
    std::array<float, 8> stored{};
    for (; !samples.empty(); samples = samples.subspan(info_.channels)) {
      std::copy_n(samples.begin(), info_.channels, stored.begin());
      for (int channel = 0; channel < info_.channels; ++channel) {
        samples[channel] = stored[places[channel]];
      }
    }
  }

  ByteStream stream_;
  Window window_;
  SF_INFO info_{};
  std::unique_ptr<SNDFILE, int (*)(SNDFILE*)> file_{nullptr, sf_close};
  std::optional<std::int64_t> frames_, wav_end_;
  std::int64_t position_ = 0;
  bool has_centre_ = false;
  bool reorders_ = false;
};

}  // namespace

std::unique_ptr<Decoder> open_wav(ByteStream stream, const WavData& data) {
  auto decoder = std::make_unique<SndfileDecoder>(std::move(stream));
  decoder->open_wav(data);
  return decoder;
}

std::unique_ptr<Decoder> open_sndfile(ByteStream stream) {
  auto decoder = std::make_unique<SndfileDecoder>(std::move(stream));
  if (!decoder->open_whole()) return nullptr;
  return decoder;
}

}  // namespace warploom::media
