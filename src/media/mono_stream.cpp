#include "media/mono_stream.h"

#include <soxr.h>

#include <algorithm>
#include <cmath>

#include "base/fail.h"

namespace warploom::media {
namespace {

constexpr int lowest_rate = 1000;
constexpr int highest_rate = 768000;

/// Full scale is 1, but some programs write floats on the scale of 32-bit integers.
constexpr float loudest_sample = 0x1p32F;

}  // namespace

void require_rate(int rate, ErrorKind kind, std::string_view subject) {
  if (rate >= lowest_rate && rate <= highest_rate) return;
  fail(kind, "the sample rate of {} is {} Hz; it must be from {} to {}", subject, rate, lowest_rate,
       highest_rate);
}

MonoStream::MonoStream(std::unique_ptr<Decoder> decoder, MonoOptions options)
    : decoder_(std::move(decoder)), options_(std::move(options)), resampler_(nullptr, soxr_delete) {
  require_rate(options_.rate, ErrorKind::invalid_argument, "the output");
  start_part();
  duration_ = decoder_->duration();
  if (const int channel = options_.channel.value_or(0);
      channel < 0 || channel >= layout_.channels) {
    fail(ErrorKind::not_found, "{} has no channel {}: it has {}, and they count from 0",
         options_.name, channel, layout_.channels);
  }
}

void MonoStream::start_part() {
  if (decoded_ > 0) earlier_parts_ += seconds(std::exchange(decoded_, 0));
  part_ended_ = false;
  layout_ = decoder_->layout();
  layout_.has_centre &= options_.favours_centre;
  require_rate(layout_.rate, ErrorKind::bad_data, options_.name);
  downmix_ = Downmix(layout_);
  stored_.resize(options_.block_frames * layout_.channels);
  mono_.resize(options_.block_frames);
  resampler_.reset();
  if (layout_.rate == rate()) return;
  soxr_error_t error = nullptr;
  const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
  resampler_.reset(soxr_create(layout_.rate, rate(), 1, &error, nullptr, &quality, nullptr));
  check_resampler(error);
}

std::size_t MonoStream::read(std::span<float> samples) {
  std::size_t filled = 0;
  while (filled < samples.size() && !ended_) {
    if (pending_.empty() && !part_ended_) decode_block();
    const bool draining = pending_.empty();
    const std::size_t count = convert(samples.subspan(filled));
    filled += count;
    if (!draining || count > 0) continue;
    ended_ = !decoder_->next_part();
    if (!ended_) start_part();
  }
  return filled;
}

void MonoStream::check_resampler(const char* error) const {
  if (error != nullptr) fail(ErrorKind::internal, "cannot resample {}: {}", options_.name, error);
}

void MonoStream::decode_block() {
  const std::size_t frames = decoder_->read(stored_);
  const std::span<const float> block(stored_.data(), frames * layout_.channels);
  const auto bad =
      std::ranges::find_if_not(block, [](float x) { return std::abs(x) <= loudest_sample; });
  if (bad != block.end()) {
    fail(ErrorKind::bad_data, "{} has a sample that is {} ({}) at {:.3f} s", options_.name,
         std::isfinite(*bad) ? "far too large" : "not finite", *bad,
         earlier_parts_ + seconds(decoded_ + (bad - block.begin()) / layout_.channels));
  }
  pending_ = {mono_.data(), frames};
  // A later part of a joined file that lacks the channel is mixed, so that its words are kept.
  if (options_.channel && *options_.channel < layout_.channels) {
    for (std::size_t i = 0; i < frames; ++i) {
      mono_[i] = block[i * layout_.channels + *options_.channel];
    }
  } else if (downmix_(block, pending_) && !std::exchange(warned_, true)) {
    options_.reporter.warn(fmt::format(
        "the channels of {} are in opposite phase and would cancel; using one of them there",
        options_.name));
  }
  decoded_ += static_cast<std::int64_t>(frames);
  part_ended_ = frames < options_.block_frames;
  if (part_ended_) check_length();
}

void MonoStream::check_length() const {
  if (!layout_.frames || decoded_ >= *layout_.frames) return;
  const std::string message = fmt::format(
      "{} is cut short or damaged: it holds {:.2f} s of the {:.2f} s that it states", options_.name,
      earlier_parts_ + seconds(decoded_), earlier_parts_ + seconds(*layout_.frames));
  if (decoded_ == 0 && earlier_parts_ == 0) throw Error(ErrorKind::bad_data, message);
  options_.reporter.warn(message);
}

/// Moves pending samples to `output`. With none pending, it empties the resampler's filter.
std::size_t MonoStream::convert(std::span<float> output) {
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

}  // namespace warploom::media
