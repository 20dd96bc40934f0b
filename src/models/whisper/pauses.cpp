#include "models/whisper/pauses.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "models/whisper/segments.h"

namespace warploom::whisper {
namespace {

constexpr std::int64_t frame = samples_per_timestamp;
constexpr std::int64_t frames_per_second = Whisper::sample_rate / frame;

std::vector<float> frame_energies(std::span<const float> samples) {
  std::vector<float> energies(samples.size() / frame);
  for (std::size_t i = 0; i < energies.size(); ++i) {
    const float* first = &samples[i * frame];
    energies[i] = std::transform_reduce(first, first + frame, first, 0.0F);
  }
  return energies;
}

/// For each frame, the mean level within `reach` frames, plus that within a third of it. The first
/// favours long pauses, which end sentences, and the second their middles.
std::vector<double> loudness_around(std::span<const float> samples, std::int64_t reach) {
  const std::vector<float> energies = frame_energies(samples);
  const std::int64_t count = std::ssize(energies);
  // Otherwise one frame of digital silence would outweigh a long pause.
  const double floor = 1e-4 * std::reduce(energies.begin(), energies.end(), 0.0) / count + 1e-30;
  std::vector<double> sums(count + 1), loudness(count);
  for (std::int64_t i = 0; i < count; ++i) sums[i + 1] = sums[i] + std::log1p(energies[i] / floor);
  for (std::int64_t i = 0; i < count; ++i) {
    for (const std::int64_t near : {reach, reach / 3}) {
      const std::int64_t begin = std::max<std::int64_t>(i - near, 0);
      const std::int64_t end = std::min(i + near + 1, count);
      // Rounded, so that equal levels tie.
      loudness[i] += std::round((sums[end] - sums[begin]) / (end - begin) * 1e6);
    }
  }
  return loudness;
}

}  // namespace

std::int64_t best_pause(std::span<const float> samples, std::int64_t reach) {
  const std::vector<double> loudness = loudness_around(samples, reach / frame);
  // Of equal ones, the last.
  return (loudness.rend() - std::min_element(loudness.rbegin(), loudness.rend())) * frame;
}

std::vector<Span> split_into_phrases(std::span<const float> samples, int most) {
  constexpr std::int64_t shortest = frames_per_second * 3 / 2, reach = 7;
  const std::vector<double> loudness = loudness_around(samples, reach);
  std::vector<std::int64_t> quietest(loudness.size()), cuts{0, std::ssize(loudness)};
  std::iota(quietest.begin(), quietest.end(), 0);
  std::ranges::stable_sort(quietest, {}, [&](std::int64_t i) { return loudness[i]; });
  for (const std::int64_t i : quietest) {
    const auto is_near = [&](std::int64_t cut) { return std::abs(cut - i) < shortest; };
    if (std::ssize(cuts) <= most && std::ranges::none_of(cuts, is_near)) cuts.push_back(i);
  }
  std::ranges::sort(cuts);
  std::vector<Span> phrases(cuts.size() - 1);
  for (std::size_t i = 0; i < phrases.size(); ++i)
    phrases[i] = {cuts[i] * frame, cuts[i + 1] * frame};
  phrases.back().end = std::ssize(samples);
  return phrases;
}

Span without_pause(std::span<const float> samples, Span word) {
  // A pause is 20 dB below the speech around it, and longer than a consonant.
  constexpr float depth = 0.01F;
  constexpr std::int64_t shortest = 12, around = frames_per_second / 2, margin = 2;
  // The end of the word before it fades slowly.
  constexpr float preference_for_later = 4;

  if (word.end <= word.begin) return word;
  const std::int64_t origin = std::max<std::int64_t>(word.begin / frame - around, 0) * frame;
  const std::int64_t limit = std::min(word.end + around * frame, std::ssize(samples));
  const std::vector<float> energies = frame_energies(samples.subspan(origin, limit - origin));
  const std::int64_t first = (word.begin - origin) / frame;
  const std::int64_t last = std::min((word.end - origin) / frame, std::ssize(energies));
  if (last - first < shortest) return word;

  const float quiet = depth * std::ranges::max(energies);
  Span pause;
  for (std::int64_t i = first, since = first; i < last; ++i) {
    if (energies[i] > quiet) since = i + 1;
    if (i + 1 - since > pause.end - pause.begin) pause = {since, i + 1};
  }
  if (pause.end - pause.begin < shortest || pause.end - pause.begin == last - first) return word;
  const auto energy = [&](std::int64_t begin, std::int64_t end) {
    return std::reduce(energies.begin() + begin, energies.begin() + end);
  };
  if (preference_for_later * energy(pause.end, last) >= energy(first, pause.begin)) {
    return without_pause(samples, {origin + (pause.end - margin) * frame, word.end});
  }
  return without_pause(samples, {word.begin, origin + (pause.begin + margin) * frame});
}

}  // namespace warploom::whisper
