#include "models/decoder/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/fail.h"
#include "models/common/loading.h"

namespace warploom::decoder {
namespace {

using Rope = DecoderConfig::Rope;

constexpr double full_turn = 2 * std::numbers::pi;

double positive(const Config& settings, std::string_view key, std::optional<double> fallback = {}) {
  const double value = fallback ? settings.number(key, *fallback) : settings.number(key);
  if (value <= 0) {
    fail(ErrorKind::bad_data, "{}: the RoPE setting '{}' is {}, and must be above 0",
         settings.origin(), key, value);
  }
  return value;
}

/// Goes from the frequency itself, at a `share` of 0 or less, to its `factor`-th at 1 or more.
float slowed(float frequency, double factor, double share) {
  return static_cast<float>(std::lerp(frequency, frequency / factor, std::clamp(share, 0.0, 1.0)));
}

/// Slows the pairs that turned few times within the `trained` positions.
void scale_llama3(Rope& rope, const Config& settings, double trained) {
  const double factor = positive(settings, "factor");
  const double few = positive(settings, "low_freq_factor");
  const double many = positive(settings, "high_freq_factor");
  for (float& frequency : rope.frequencies) {
    const double turns = trained * frequency / full_turn;
    if (turns >= many) continue;
    frequency = slowed(frequency, factor, turns <= few ? 1 : (many - turns) / (many - few));
  }
}

/// Only the fastest pairs turn.
void scale_proportionally(Rope& rope, const Config& settings) {
  const double factor = positive(settings, "factor", 1);
  const double turning = std::floor(positive(settings, "partial_rotary_factor", 1) *
                                    static_cast<double>(rope.frequencies.size()));
  for (double pair = 0; float& frequency : rope.frequencies) {
    frequency = pair++ < turning ? slowed(frequency, factor, 1) : 0;
  }
}

double yarn_magnitude(const Config& settings, double factor) {
  const double above = settings.number("mscale", 0), below = settings.number("mscale_all_dim", 0);
  return settings.number("attention_factor",
                         above != 0 && below != 0
                             ? yarn_growth(factor, above) / yarn_growth(factor, below)
                             : yarn_growth(factor));
}

/// As Llama 3's, but the ramp is linear in the pair's index.
void scale_yarn(Rope& rope, const Config& settings, double trained, double factor, double base) {
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(trained / (turns * full_turn)) / std::log(base);
  };
  double first = pair_that_turns(positive(settings, "beta_fast", 32));
  double last = pair_that_turns(positive(settings, "beta_slow", 1));
  if (settings.boolean("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double length = first == last ? 1e-3 : last - first;
  for (double pair = 0; float& frequency : rope.frequencies) {
    frequency = slowed(frequency, factor, (pair++ - first) / length);
  }
  rope.magnitude = yarn_magnitude(settings, factor);
}

std::vector<float> divided(std::vector<float> frequencies, const Config& settings,
                           std::string_view key) {
  const std::vector<double> divisors = settings.numbers(key);
  if (divisors.size() != frequencies.size() || std::ranges::min(divisors) <= 0) {
    fail(ErrorKind::bad_data, "{}: the RoPE setting '{}' must be {} positive numbers",
         settings.origin(), key, frequencies.size());
  }
  for (std::size_t i = 0; i < divisors.size(); ++i) {
    frequencies[i] = static_cast<float>(frequencies[i] / divisors[i]);
  }
  return frequencies;
}

void scale_longrope(Rope& rope, const Config& settings, double trained, double factor) {
  rope.steady_length = static_cast<std::int64_t>(trained);
  rope.long_frequencies = divided(rope.frequencies, settings, "long_factor");
  rope.frequencies = divided(rope.frequencies, settings, "short_factor");
  rope.magnitude = settings.number(
      "attention_factor", std::sqrt(1 + std::log(std::max(factor, 1.0)) / std::log(trained)));
}

Tensor constant_of(const std::vector<float>& values) {
  return constant(Array({std::ssize(values)}, values));
}

/// Each row's length, as far as this run goes, decides for that row.
Tensor frequencies_at(const Rope& rope, const Tensor& positions) {
  Tensor usual = constant_of(rope.frequencies);
  if (rope.steady_length == 0) return usual;
  const Tensor length = reshape(cast(max(positions, {1}), DType::f32) + 1, {-1, 1, 1, 1});
  const auto steady = static_cast<double>(rope.steady_length);
  if (!rope.long_frequencies.empty()) {
    return where(length > steady, constant_of(rope.long_frequencies), usual);
  }
  // The base grows so that the slowest pair is slowed by `stretch`, and the fastest not at all.
  const Tensor stretch = 1 + rope.dynamic_factor * maximum(length - steady, 0) / steady;
  const std::int64_t pairs = usual.size(0);
  const auto last_pair = static_cast<double>(std::max<std::int64_t>(pairs - 1, 1));
  return usual / pow(stretch, arange(pairs, DType::f32) / last_pair);
}

Rotary tables_on_grid(const Rope& rope, const Tensor& positions, const Tensor& grid) {
  Tensor places = cast(unsqueeze(positions, -1), DType::f32);
  for (std::int64_t axis = 0; const std::int64_t count : rope.grid_pairs.value()) {
    std::vector<float> follows(rope.frequencies.size());
    for (std::int64_t pair = axis + 1; pair < std::ssize(follows) && pair / 3 < count; pair += 3)
      follows[pair] = 1;
    places = places + slice(grid, -1, axis, axis + 1) * constant_of(follows);
    ++axis;
  }
  const Tensor angles = unsqueeze(places, 1) * frequencies_at(rope, positions);
  return {cos(angles), sin(angles)};
}

}  // namespace

double yarn_growth(double factor, double weight) {
  return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
}

Rope read_rope(const Config& settings, double base, std::int64_t features, std::int64_t positions,
               const RopeOverrides& overrides) {
  base = positive(settings, "rope_theta", base);
  Rope rope{.scaling = overrides.scaling.value_or(
                settings.string("rope_type", settings.string("type", "default"))),
            .frequencies = rope_frequencies(features, base)};
  const auto trained = static_cast<double>(overrides.trained.value_or(
      read_size(settings, "original_max_position_embeddings", positions)));
  const double growth = static_cast<double>(positions) / trained;
  if (rope.scaling == "linear") {
    const double factor = positive(settings, "factor");
    for (float& frequency : rope.frequencies) frequency = slowed(frequency, factor, 1);
  } else if (rope.scaling == "proportional") {
    scale_proportionally(rope, settings);
  } else if (rope.scaling == "llama3") {
    scale_llama3(rope, settings, trained);
  } else if (rope.scaling == "yarn") {
    scale_yarn(rope, settings, trained, positive(settings, "factor", growth), base);
  } else if (rope.scaling == "longrope") {
    scale_longrope(rope, settings, trained, positive(settings, "factor", growth));
  } else if (rope.scaling == "dynamic") {
    rope.steady_length = positions;
    rope.dynamic_factor = positive(settings, "factor");
  } else if (rope.scaling != "default") {
    fail(ErrorKind::unsupported,
         "{}: the RoPE scaling '{}' is not one of: default, linear, proportional, llama3, "
         "yarn, dynamic, longrope",
         settings.origin(), rope.scaling);
  }
  return rope;
}

DecoderConfig for_context(DecoderConfig config, std::int64_t context) {
  for (auto& [slot, rope] : config.ropes) {
    if (rope.long_frequencies.empty() || context <= rope.steady_length) continue;
    rope.frequencies = std::exchange(rope.long_frequencies, {});
    rope.steady_length = 0;
  }
  return config;
}

Rotary tables_at(const Rope& rope, const Tensor& positions, const Tensor& grid) {
  Rotary tables = grid ? tables_on_grid(rope, positions, grid)
                       : Rotary::at(positions, frequencies_at(rope, positions));
  if (rope.magnitude == 1) return tables;
  return {tables.cos * rope.magnitude, tables.sin * rope.magnitude};
}

}  // namespace warploom::decoder
