#include <algorithm>

#include "base/fail.h"
#include "media/track_picker.h"
#include "warploom/audio.h"

namespace warploom {
namespace {

using media::AudioLayout;
using media::Decoder;
using media::MonoStream;
using media::require_rate;

class MemoryDecoder final : public Decoder {
 public:
  MemoryDecoder(std::vector<float> samples, int rate) : samples_(std::move(samples)), rate_(rate) {
    require_rate(rate, ErrorKind::invalid_argument, "the given audio");
  }

  AudioLayout layout() const override { return {rate_, 1, std::ssize(samples_)}; }

  std::size_t read(std::span<float> samples) override {
    const std::size_t count = std::min(samples.size(), samples_.size() - position_);
    std::copy_n(samples_.data() + position_, count, samples.begin());
    position_ += count;
    return count;
  }

 private:
  std::vector<float> samples_;
  int rate_;
  std::size_t position_ = 0;
};

}  // namespace

struct AudioReader::Stream {
  explicit Stream(MonoStream mono) : mono(std::move(mono)) {}
  explicit Stream(std::unique_ptr<media::TrackPicker> picker)
      : picker(std::move(picker)), mono(this->picker->open_next()) {}

  std::unique_ptr<media::TrackPicker> picker;  ///< Null for samples without a container.
  MonoStream mono;
};

AudioReader::AudioReader(const std::filesystem::path& path, int rate, Reporter reporter,
                         const AudioOptions& options)
    : stream_(std::make_unique<Stream>(std::make_unique<media::TrackPicker>(
          media::ByteStream(path), rate, std::move(reporter), options))) {}

// Through a nameless file, which ffmpeg can seek in too.
AudioReader AudioReader::from_bytes(std::string_view bytes, std::string name, int rate,
                                    Reporter reporter, const AudioOptions& options) {
  File file = File::scratch();
  file.write(bytes);
  return AudioReader(std::make_unique<Stream>(std::make_unique<media::TrackPicker>(
      media::ByteStream(std::move(file), std::move(name)), rate, std::move(reporter), options)));
}

AudioReader AudioReader::from_pcm(const std::filesystem::path& path, const PcmFormat& format,
                                  int rate, Reporter reporter, const AudioOptions& options) {
  require_rate(format.rate, ErrorKind::invalid_argument, "raw audio");
  if (options.track.value_or(0) != 0) reject("raw audio has only track 0");
  const media::ByteStream bytes(path);
  std::unique_ptr<Decoder> decoder = media::open_pcm(bytes, format, reporter);
  return AudioReader(std::make_unique<Stream>(MonoStream(
      std::move(decoder), {.name = bytes.name(),
                           .rate = rate,
                           .channel = options.channel,
                           .reporter = std::move(reporter),
                           .block_frames = static_cast<std::size_t>(format.rate / 10)})));
}

AudioReader::AudioReader(std::unique_ptr<Stream> stream) : stream_(std::move(stream)) {}

AudioReader::AudioReader(std::vector<float> samples, int source_rate, int rate)
    : stream_(std::make_unique<Stream>(
          MonoStream(std::make_unique<MemoryDecoder>(std::move(samples), source_rate),
                     {.name = "the given audio", .rate = rate}))) {}

AudioReader::AudioReader(AudioReader&&) noexcept = default;
AudioReader& AudioReader::operator=(AudioReader&&) noexcept = default;
AudioReader::~AudioReader() = default;

int AudioReader::rate() const { return stream_->mono.rate(); }

std::optional<double> AudioReader::duration() const { return stream_->mono.duration(); }

std::size_t AudioReader::read(std::span<float> samples) { return stream_->mono.read(samples); }

bool AudioReader::next_track() {
  if (!stream_->picker || !stream_->picker->has_next()) return false;
  stream_->mono = stream_->picker->open_next();
  return true;
}

std::vector<float> AudioReader::read_all() {
  constexpr std::size_t step = 1 << 16;
  std::vector<float> samples;
  for (std::size_t count = step; count == step;) {
    const std::size_t start = samples.size();
    samples.resize(start + step);
    count = read(std::span(samples).subspan(start));
    samples.resize(start + count);
  }
  return samples;
}

}  // namespace warploom
