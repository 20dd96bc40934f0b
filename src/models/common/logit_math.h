#pragma once

// SIMD passes over a row of logits. They run for every token, between two runs of the device.

#include <cstddef>
#include <limits>
#include <span>

namespace warploom {

bool all_finite(std::span<const float> values);

/// Minus infinity if there are no values.
float max_of(std::span<const float> values);

/// The sum of exp((value - peak) * scale) over the values above `floor`. None is above `peak`.
float sum_exp(std::span<const float> values, float peak, float scale = 1,
              float floor = -std::numeric_limits<float>::infinity());

/// The index of the first value above `threshold`, or the size.
std::size_t find_above(std::span<const float> values, float threshold);

}  // namespace warploom
