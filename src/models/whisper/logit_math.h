#pragma once

// SIMD passes over a row of logits. They run for every token, between two runs of the device.

#include <cstddef>
#include <span>

namespace warploom::whisper {

bool all_finite(std::span<const float> values);

/// Minus infinity if there are no values.
float max_of(std::span<const float> values);

/// The sum of exp((value - peak) * scale), where no value is above `peak`.
float sum_exp(std::span<const float> values, float peak, float scale = 1);

/// The log of the sum of the exponentials, given the largest value.
float log_sum_exp(std::span<const float> values, float peak);

/// The index of the first value above `threshold`, or the size.
std::size_t find_above(std::span<const float> values, float threshold);

}  // namespace warploom::whisper
