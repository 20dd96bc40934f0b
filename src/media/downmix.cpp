#include "media/downmix.h"

#include <algorithm>

namespace warploom::media {
namespace {

/// Of the other channels together, beside the centre: 16 dB less.
constexpr double side_gain = 0.15;

/// A channel with less than this share of the loudest one's energy plays no part: 20 dB less.
constexpr double least_share = 0.01;

}  // namespace

std::vector<double> Downmix::weights_for(const std::vector<double>& energies, std::int64_t frames) {
  std::vector<double> weights(energies.size(), 1.0 / layout_.channels);
  if (!layout_.has_centre) return weights;
  std::vector<double> sides = energies;
  const double centre = std::exchange(sides[centre_channel], 0);
  const double loudest = std::ranges::max(sides), floor = least_share * loudest;
  const bool compete = centre > floor && loudest > least_share * centre;
  // The lead lasts through the pauses between words.
  hold_ = std::clamp<std::int64_t>(hold_ + (compete ? frames : -frames), 0, layout_.rate);

  const auto sounding = std::ranges::count_if(sides, [&](double each) { return each > floor; });
  const double side = 1 / static_cast<double>(std::max<std::int64_t>(sounding, 2));
  const bool centre_leads = hold_ > 0;
  const double total = centre_leads ? 1 + side_gain : 1;
  std::ranges::fill(weights, side * (centre_leads ? side_gain : 1) / total);
  weights[centre_channel] = 1 / total;
  return weights;
}

bool Downmix::operator()(std::span<const float> samples, std::span<float> mono) {
  const std::size_t channels = layout_.channels;
  if (channels == 1 || mono.empty()) {
    std::ranges::copy(samples, mono.begin());
    return false;
  }
  std::vector<double> energies(channels);
  for (std::size_t frame = 0; frame < mono.size(); ++frame) {
    for (std::size_t channel = 0; channel < channels; ++channel) {
      const double sample = samples[frame * channels + channel];
      energies[channel] += sample * sample;
    }
  }
  const std::vector<double> weights = weights_for(energies, std::ssize(mono));
  if (weights_.empty()) weights_ = weights;

  // The weights glide for 10 ms, as a step would click.
  const double glide = layout_.rate / 100.0;
  double energy_of_mix = 0;
  for (std::size_t frame = 0; frame < mono.size(); ++frame) {
    const double old_share = std::max(1 - static_cast<double>(frame) / glide, 0.0);
    double mix = 0;
    for (std::size_t channel = 0; channel < channels; ++channel) {
      mix += samples[frame * channels + channel] *
             (weights[channel] + (weights_[channel] - weights[channel]) * old_share);
    }
    energy_of_mix += mix * mix;
    mono[frame] = static_cast<float>(mix);
  }
  weights_ = weights;

  // Unrelated channels add up to at least the loudest; 13 dB less than that is cancellation.
  for (std::size_t channel = 0; channel < channels; ++channel) {
    energies[channel] *= weights[channel] * weights[channel];
  }
  const double loudest = std::ranges::max(energies);
  if (energy_of_mix >= 0.05 * loudest) return false;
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
