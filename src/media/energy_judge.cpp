// The built-in voice detector. Speech comes in syllables, so in some band its level rises well
// above the lowest level just before and just after it. Steady noise does not, however loud it is,
// and nor does a step from one level to another.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "media/voice.h"

namespace warploom::media {
namespace {

constexpr std::size_t bands = 4;
using Levels = std::array<float, bands>;

constexpr Levels centre_hertz = {300, 700, 1500, 3200};
constexpr std::int64_t smoothed_frames = 3;
/// How far to look for the lowest level, on each side: 0.77 s.
constexpr std::int64_t reach = 24;
/// 6 dB. The smoothed level of noise stays within about 4 dB in the narrowest band.
constexpr float least_rise = 4;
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

  /// The mean power in each band.
  Levels operator()(std::span<const float> frame) {
    // The offset keeps the filters from decaying into subnormal numbers, which are slow.
    constexpr float offset = 1e-15F;
    Levels power{};
    auto [y1, y2, x1, x2] = memory_;
    for (const float x : frame) {
      for (std::size_t band = 0; band < bands; ++band) {
        const float y = gain_[band] * (x - x2 + offset) + second_pole_[band] * y2[band] +
                        first_pole_[band] * y1[band];
        y2[band] = std::exchange(y1[band], y);
        power[band] += y * y;
      }
      x2 = std::exchange(x1, x);
    }
    memory_ = {y1, y2, x1, x2};
    for (float& value : power) value /= static_cast<float>(frame.size());
    return power;
  }

 private:
  struct Memory {
    Levels y1{}, y2{};
    float x1 = 0, x2 = 0;
  };

  Levels gain_{}, first_pole_{}, second_pole_{};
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

  bool is_speech(std::int64_t frame) const {
    const std::int64_t begin = frame - reach, end = frame + reach + 1;
    for (std::size_t band = 0; band < bands; ++band) {
      const float before = lowest(std::max<std::int64_t>(begin, 0), frame + 1, band);
      const float after = lowest(frame, std::min(end, heard_), band);
      // A recording may start or stop inside a word, so a side that is cut off does not count.
      const bool cut_before = begin < 0;
      const bool cut_after = end > heard_;
      const float floor = cut_before && cut_after
                              ? std::min(before, after)
                              : std::max(cut_before ? 0 : before, cut_after ? 0 : after);
      if (level(frame, band) > least_rise * floor) return true;
    }
    return false;
  }

  FilterBank filters_;
  std::array<Levels, smoothed_frames> recent_{};
  std::array<Levels, 64> levels_{};  ///< A ring, longer than both reaches.
  std::int64_t heard_ = 0;
  std::int64_t judged_ = 0;
};

}  // namespace

std::unique_ptr<FrameJudge> make_energy_judge() { return std::make_unique<EnergyJudge>(); }

}  // namespace warploom::media
