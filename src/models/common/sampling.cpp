#include "models/common/sampling.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "models/common/logit_math.h"

namespace warploom {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// The weights exp((logit - peak) * scale) of the tokens whose logits are above `floor`.
struct Distribution {
  std::span<const float> logits;
  float peak = 0;
  float scale = 1;
  float floor = -infinity;

  std::size_t mode() const { return find_above(logits, std::nextafter(peak, -infinity)); }
  float mass() const { return sum_exp(logits, peak, scale, floor); }

  /// Walks along until the weights add up to `remaining`, by blocks and then by single tokens.
  std::size_t walk(double remaining) const {
    constexpr std::size_t block = 256;
    std::size_t i = 0;
    for (; i + block < logits.size(); i += block) {
      const float weight = sum_exp(logits.subspan(i, block), peak, scale, floor);
      if (remaining < weight) break;
      remaining -= weight;
    }
    for (; i < logits.size(); ++i) {
      if (logits[i] > floor) remaining -= std::exp((logits[i] - peak) * scale);
      if (remaining < 0) return i;
    }
    return mode();  // Rounding left a sliver past the last token.
  }
};

/// In [0, 1). Not a standard distribution, whose values would differ between libraries.
double fraction(std::mt19937_64& random) { return static_cast<double>(random() >> 11) * 0x1p-53; }

}  // namespace

std::span<const std::int32_t> most_likely(std::span<const float> logits,
                                          std::span<std::int32_t> best) {
  const auto likelier = [&](std::int32_t a, std::int32_t b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  };
  // A heap with the least likely in front. Once it is full, the scan skips nearly every token.
  std::size_t count = 0;
  float threshold = -infinity;
  for (std::size_t i = 0;; ++i) {
    i += find_above(logits.subspan(i), threshold);
    if (i == logits.size()) break;
    if (count == best.size()) std::ranges::pop_heap(best.first(count--), likelier);
    best[count++] = static_cast<std::int32_t>(i);
    std::ranges::push_heap(best.first(count), likelier);
    if (count == best.size()) threshold = logits[best.front()];
  }
  std::ranges::sort_heap(best.first(count), likelier);
  return best.first(count);
}

// Top-p by rejection: a token is in the nucleus if the likelier ones weigh less than `top_p`. If it
// is not, neither is any below it, so the next draw leaves those out; a few rounds are enough.
std::int32_t sample(std::span<const float> logits, float peak, double temperature,
                    std::mt19937_64& random, double top_p, double min_p) {
  Distribution tokens{logits, peak, static_cast<float>(1 / std::max(temperature, 1e-30))};
  if (temperature == 0) return static_cast<std::int32_t>(tokens.mode());
  const double total = tokens.mass();
  if (min_p > 0) {
    tokens.floor =
        std::nextafter(static_cast<float>(peak + temperature * std::log(min_p)), -infinity);
  }
  for (double mass = min_p > 0 ? tokens.mass() : total;;) {
    const auto token = static_cast<std::int32_t>(tokens.walk(fraction(random) * mass));
    if (top_p >= 1 || logits[token] == peak) return token;
    tokens.floor = logits[token];
    mass = tokens.mass();
    if (mass < top_p * total) return token;
  }
}

}  // namespace warploom
