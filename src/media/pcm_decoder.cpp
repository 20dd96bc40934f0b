#include <bit>
#include <string>

#include "base/fail.h"
#include "base/parse.h"
#include "media/decoder.h"

namespace warploom::media {
namespace {

constexpr int most_pcm_channels = 64;

class PcmDecoder final : public Decoder {
 public:
  PcmDecoder(ByteStream stream, const PcmFormat& format, Reporter reporter)
      : stream_(std::move(stream)),
        format_(format),
        sample_bytes_(format.encoding == PcmFormat::Encoding::s16 ? 2 : 4),
        reporter_(std::move(reporter)) {
    if (format.channels < 1 || format.channels > most_pcm_channels) {
      reject("raw audio has 1 to {} channels, not {}", most_pcm_channels, format.channels);
    }
  }

  AudioLayout layout() const override { return {format_.rate, format_.channels}; }

  std::size_t read(std::span<float> samples) override {
    bytes_.resize(samples.size() * sample_bytes_);
    const std::size_t count = stream_.read(offset_, bytes_.data(), bytes_.size());
    if (offset_ == 0 && has_signature(std::string_view(bytes_).substr(0, count))) {
      fail(ErrorKind::bad_data,
           "{} starts with a file's header, so it is not raw samples; open it as a file, or "
           "convert it: ffmpeg -i FILE -f s16le -ac 1 -ar 16000 -",
           stream_.name());
    }
    offset_ += static_cast<std::int64_t>(count);
    const std::size_t frame_bytes = sample_bytes_ * format_.channels;
    if (count % frame_bytes != 0) {
      reporter_.warn(
          fmt::format("{} ends inside a sample; check its encoding and channels", stream_.name()));
    }
    for (std::size_t i = 0; i < count / sample_bytes_; ++i) {
      const auto bits =
          little_endian(std::string_view(bytes_).substr(i * sample_bytes_, sample_bytes_));
      samples[i] = sample_bytes_ == 2
                       ? static_cast<float>(static_cast<std::int16_t>(bits)) * 0x1p-15F
                       : std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    }
    return count / frame_bytes;
  }

 private:
  ByteStream stream_;
  PcmFormat format_;
  std::size_t sample_bytes_;
  Reporter reporter_;
  std::string bytes_;
  std::int64_t offset_ = 0;
};

}  // namespace

std::unique_ptr<Decoder> open_pcm(ByteStream stream, const PcmFormat& format,
                                  const Reporter& reporter) {
  return std::make_unique<PcmDecoder>(std::move(stream), format, reporter);
}

}  // namespace warploom::media
