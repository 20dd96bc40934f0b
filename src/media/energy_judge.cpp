// The built-in voice detector. Speech comes in syllables, so in some band its level rises well
// above the lowest level just before and just after it. Steady noise does not, however loud it is,
// and nor does a step from one level to another. Music hides the gaps between syllables, but is
// itself more restless than noise, so all of it counts.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "media/voice.h"

namespace warploom::media {
namespace {

constexpr std::size_t bands = 4;
using Levels = std::array<float, bands>;

constexpr Levels centre_hertz = {300, 700, 1500, 3200};
constexpr std::int64_t smoothed_frames = 3;
/// How far to look for the lowest level, on each side: 0.77 s.
constexpr std::int64_t reach = 24;
/// 6 dB.
constexpr float syllable_rise = 4;
/// 4 to 2 dB: in each band, about 1 dB more than the smoothed level of noise ever rises.
constexpr Levels restless_rise = {2.5F, 2.0F, 1.75F, 1.6F};
/// Of the last 32 frames. A click disturbs three.
constexpr int restless_frames = 5;
/// 10 dB below the sound just before it, a frame is a pause.
constexpr float pause_depth = 10;
/// About that of 16-bit dither.
constexpr float lowest_level = 1e-10F;

/// Second-order band-pass filters with a Q of 1, side by side.
class FilterBank {
 public:
  FilterBank() {
    for (std::size_t band = 0; band < bands; ++band) {
      const float angle = 2 * std::numbers::pi_v<float> * centre_hertz[band] / voice_rate;
      const float alpha = std::sin(angle) / 2;
      gain_[band] = alpha / (1 + alpha);
      first_pole_[band] = 2 * std::cos(angle) / (1 + alpha);
      second_pole_[band] = (alpha - 1) / (1 + alpha);
    }
  }

  /// The mean power in each band, of a frame of even length.
  Levels operator()(std::span<const float> frame) {
    // The offset keeps the filters from decaying into subnormal numbers, which are slow.
    constexpr float offset = 1e-15F;
    const Bands a = first_pole_, b = second_pole_, aa_b = a * a + b, ab = a * b;
    Bands power{};
    auto [y1, y2, x1, x2] = memory_;
    // Two samples from the same state, since waiting for the last result takes most of the time.
    for (std::size_t i = 0; i + 1 < frame.size(); i += 2) {
      const Bands early = gain_ * (frame[i] - x2 + offset),
                  late = gain_ * (frame[i + 1] - x1 + offset) + a * early;
      const Bands y = early + b * y2 + a * y1;
      y1 = late + ab * y2 + aa_b * y1;
      y2 = y;
      power += y2 * y2 + y1 * y1;
      x2 = frame[i];
      x1 = frame[i + 1];
    }
    memory_ = {y1, y2, x1, x2};
    return std::bit_cast<Levels>(power / static_cast<float>(frame.size()));
  }

 private:
  using Bands [[gnu::vector_size(sizeof(Levels))]] = float;

  struct Memory {
    Bands y1{}, y2{};
    float x1 = 0, x2 = 0;
  };

  Bands gain_{}, first_pole_{}, second_pole_{};
  Memory memory_;
};

class EnergyJudge final : public FrameJudge {
 public:
  void hear(std::span<const float> frame, std::vector<bool>& verdicts) override {
    recent_[heard_ % smoothed_frames] = filters_(frame);
    const auto count = static_cast<float>(std::min(heard_ + 1, smoothed_frames));
    Levels& level = levels_[heard_ % levels_.size()] = {};
    for (const Levels& power : recent_) {
      for (std::size_t band = 0; band < bands; ++band) level[band] += power[band] / count;
    }
    if (++heard_ > reach) verdicts.push_back(is_speech(judged_++));
  }

  void finish(std::vector<bool>& verdicts) override {
    while (judged_ < heard_) verdicts.push_back(is_speech(judged_++));
  }

 private:
  float level(std::int64_t frame, std::size_t band) const {
    return levels_[frame % levels_.size()][band];
  }

  float lowest(std::int64_t begin, std::int64_t end, std::size_t band) const {
    float result = std::numeric_limits<float>::infinity();
    for (std::int64_t i = begin; i < end; ++i) result = std::min(result, level(i, band));
    return std::max(result, lowest_level);
  }

  bool is_pause(std::int64_t frame) const {
    const auto total = [&](std::int64_t i) {
      const Levels& power = levels_[i % levels_.size()];
      return std::reduce(power.begin(), power.end());
    };
    const float limit = pause_depth * total(frame);
    for (std::int64_t i = std::max<std::int64_t>(frame - reach, 0); i < frame; ++i) {
      if (total(i) > limit) return true;
    }
    return limit < pause_depth * bands * lowest_level;
  }

  bool is_speech(std::int64_t frame) {
    const std::int64_t begin = frame - reach, end = frame + reach + 1;
    bool is_syllable = false, is_restless = false;
    for (std::size_t band = 0; band < bands; ++band) {
      const float before = lowest(std::max<std::int64_t>(begin, 0), frame + 1, band);
      const float after = lowest(frame, std::min(end, heard_), band);
      // A recording may start or stop inside a word, so a side that is cut off does not count.
      const bool cut_before = begin < 0;
      const bool cut_after = end > heard_;
      const float floor = cut_before && cut_after
                              ? std::min(before, after)
                              : std::max(cut_before ? 0 : before, cut_after ? 0 : after);
      is_syllable = is_syllable || level(frame, band) > syllable_rise * floor;
      is_restless = is_restless || level(frame, band) > restless_rise[band] * floor;
    }
    // Only sound without pauses counts, or a noisy room would go on speaking after each word.
    const bool is_lull = !is_syllable && is_pause(frame);
    restless_ = is_lull ? 0 : restless_ << 1 | static_cast<std::uint32_t>(is_restless);
    return is_syllable || std::popcount(restless_) >= restless_frames;
  }

  FilterBank filters_;
  std::array<Levels, smoothed_frames> recent_{};
  std::array<Levels, 64> levels_{};  ///< A ring, longer than both reaches.
  std::uint32_t restless_ = 0;       ///< A bit for each of the latest frames.
  std::int64_t heard_ = 0;
  std::int64_t judged_ = 0;
};

}  // namespace

std::unique_ptr<FrameJudge> make_energy_judge() { return std::make_unique<EnergyJudge>(); }

}  // namespace warploom::media
