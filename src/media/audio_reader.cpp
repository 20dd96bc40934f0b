#include <soxr.h>

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "media/decoder.h"
#include "media/downmix.h"
#include "warploom/audio.h"

namespace warploom {
namespace {

using media::AudioLayout;
using media::Decoder;

constexpr int lowest_rate = 1000;
constexpr int highest_rate = 768000;

/// Full scale is 1, but some programs write floats on the scale of 32-bit integers.
constexpr float loudest_sample = 0x1p32F;

void require_rate(int rate, ErrorKind kind, std::string_view subject) {
  if (rate >= lowest_rate && rate <= highest_rate) return;
  fail(kind, "the sample rate of {} is {} Hz; it must be from {} to {}", subject, rate, lowest_rate,
       highest_rate);
}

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

/// Pulls one block at a time through decoding, checking, mixing and resampling.
class AudioReader::Stream {
 public:
  Stream(std::unique_ptr<Decoder> decoder, std::string name, int rate, Reporter reporter,
         std::size_t block_frames = 8192)
      : block_frames_(block_frames),
        decoder_(std::move(decoder)),
        layout_(decoder_->layout()),
        name_(std::move(name)),
        rate_(rate),
        reporter_(std::move(reporter)) {
    require_rate(rate, ErrorKind::invalid_argument, "the output");
    require_rate(layout_.rate, ErrorKind::bad_data, name_);
    stored_.resize(block_frames * layout_.channels);
    mono_.resize(block_frames);
    if (layout_.rate == rate) return;
    soxr_error_t error = nullptr;
    const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
    resampler_.reset(soxr_create(layout_.rate, rate, 1, &error, nullptr, &quality, nullptr));
    check_resampler(error);
  }

  int rate() const { return rate_; }

  std::optional<double> duration() const {
    return layout_.frames ? std::optional(seconds(*layout_.frames)) : std::nullopt;
  }

  std::size_t read(std::span<float> samples) {
    std::size_t filled = 0;
    while (filled < samples.size()) {
      if (pending_.empty() && !ended_) decode_block();
      const bool draining = pending_.empty();
      const std::size_t count = convert(samples.subspan(filled));
      if (draining && count == 0) break;
      filled += count;
    }
    return filled;
  }

 private:
  double seconds(std::int64_t frames) const { return static_cast<double>(frames) / layout_.rate; }

  void check_resampler(soxr_error_t error) const {
    if (error != nullptr) fail(ErrorKind::internal, "cannot resample {}: {}", name_, error);
  }

  void decode_block() {
    const std::size_t frames = decoder_->read(stored_);
    const std::span<const float> block(stored_.data(), frames * layout_.channels);
    const auto bad =
        std::ranges::find_if_not(block, [](float x) { return std::abs(x) <= loudest_sample; });
    if (bad != block.end()) {
      fail(ErrorKind::bad_data, "{} has a sample that is {} ({}) at {:.3f} s", name_,
           std::isfinite(*bad) ? "far too large" : "not finite", *bad,
           seconds(decoded_ + (bad - block.begin()) / layout_.channels));
    }
    pending_ = {mono_.data(), frames};
    if (media::downmix(block, layout_.channels, pending_) && !std::exchange(warned_, true)) {
      reporter_.warn(fmt::format(
          "the channels of {} are in opposite phase and would cancel; using one of them there",
          name_));
    }
    decoded_ += static_cast<std::int64_t>(frames);
    ended_ = frames < block_frames_;
    if (ended_) check_length();
  }

  void check_length() const {
    if (!layout_.frames || decoded_ >= *layout_.frames) return;
    const std::string message =
        fmt::format("{} is cut short or damaged: it holds {:.2f} s of the {:.2f} s that it states",
                    name_, seconds(decoded_), seconds(*layout_.frames));
    if (decoded_ == 0) throw Error(ErrorKind::bad_data, message);
    reporter_.warn(message);
  }

  /// Moves pending samples to `output`. With none pending, it empties the resampler's filter.
  std::size_t convert(std::span<float> output) {
    std::size_t taken = std::min(pending_.size(), output.size());
    std::size_t given = taken;
    if (resampler_) {
      check_resampler(soxr_process(resampler_.get(), pending_.empty() ? nullptr : pending_.data(),
                                   pending_.size(), &taken, output.data(), output.size(), &given));
    } else {
      std::copy_n(pending_.begin(), taken, output.begin());
    }
    pending_ = pending_.subspan(taken);
    return given;
  }

  std::size_t block_frames_;
  std::unique_ptr<Decoder> decoder_;
  AudioLayout layout_;
  std::string name_;
  int rate_;
  Reporter reporter_;
  std::unique_ptr<soxr, void (*)(soxr_t)> resampler_{nullptr, soxr_delete};
  std::vector<float> stored_;
  std::vector<float> mono_;
  std::span<float> pending_;  ///< The part of `mono_` that is still to be resampled.
  std::int64_t decoded_ = 0;
  bool ended_ = false;
  bool warned_ = false;
};

AudioReader::AudioReader(const std::filesystem::path& path, int rate, Reporter reporter) {
  media::ByteStream bytes(path);
  std::string name = bytes.name();
  std::unique_ptr<Decoder> decoder = media::open_decoder(std::move(bytes), reporter);
  stream_ =
      std::make_unique<Stream>(std::move(decoder), std::move(name), rate, std::move(reporter));
}

// Through a nameless file, which ffmpeg can seek in too.
AudioReader AudioReader::from_bytes(std::string_view bytes, std::string name, int rate,
                                    Reporter reporter) {
  File file = File::scratch();
  file.write(bytes);
  std::unique_ptr<Decoder> decoder = media::open_decoder({std::move(file), name}, reporter);
  return AudioReader(
      std::make_unique<Stream>(std::move(decoder), std::move(name), rate, std::move(reporter)));
}

AudioReader AudioReader::from_pcm(const std::filesystem::path& path, const PcmFormat& format,
                                  int rate, Reporter reporter) {
  require_rate(format.rate, ErrorKind::invalid_argument, "raw audio");
  media::ByteStream bytes(path);
  std::string name = bytes.name();
  std::unique_ptr<Decoder> decoder = media::open_pcm(std::move(bytes), format, reporter);
  return AudioReader(std::make_unique<Stream>(std::move(decoder), std::move(name), rate,
                                              std::move(reporter), format.rate / 10));
}

AudioReader::AudioReader(std::unique_ptr<Stream> stream) : stream_(std::move(stream)) {}

AudioReader::AudioReader(std::vector<float> samples, int source_rate, int rate)
    : stream_(
          std::make_unique<Stream>(std::make_unique<MemoryDecoder>(std::move(samples), source_rate),
                                   "the given audio", rate, Reporter{})) {}

AudioReader::AudioReader(AudioReader&&) noexcept = default;
AudioReader& AudioReader::operator=(AudioReader&&) noexcept = default;
AudioReader::~AudioReader() = default;

int AudioReader::rate() const { return stream_->rate(); }

std::optional<double> AudioReader::duration() const { return stream_->duration(); }

std::size_t AudioReader::read(std::span<float> samples) { return stream_->read(samples); }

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
