#include "media/downmix.h"

#include <algorithm>
#include <vector>

namespace warploom::media {

bool downmix(std::span<const float> samples, int channels, std::span<float> mono) {
  if (channels == 1) {
    std::ranges::copy(samples, mono.begin());
    return false;
  }
  std::vector<double> energies(channels);
  double energy_of_sum = 0;
  for (std::size_t frame = 0; frame < mono.size(); ++frame) {
    double sum = 0;
    for (int channel = 0; channel < channels; ++channel) {
      const double sample = samples[frame * channels + channel];
      sum += sample;
      energies[channel] += sample * sample;
    }
    energy_of_sum += sum * sum;
    mono[frame] = static_cast<float>(sum / channels);
  }

  // Unrelated channels add up to at least the loudest; 13 dB less than that is cancellation.
  const double loudest = std::ranges::max(energies);
  if (energy_of_sum >= 0.05 * loudest) return false;
  // The first strong channel, as the very loudest would flip between equals from block to block.
  const auto chosen =
      std::ranges::find_if(energies, [&](double energy) { return energy >= loudest / 2; });
  for (std::size_t frame = 0; frame < mono.size(); ++frame) {
    mono[frame] = samples[frame * channels + (chosen - energies.begin())];
  }
  constexpr double audible_power = 1e-8;  // 80 dB below full scale.
  return loudest > audible_power * static_cast<double>(mono.size());
}

}  // namespace warploom::media
