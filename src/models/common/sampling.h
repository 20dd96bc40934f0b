#pragma once

// Choosing from a row of logits, whose largest is `peak`. Results are indices into the row.
// Nothing here allocates, or sorts the row.

#include <cstdint>
#include <random>
#include <span>

namespace warploom {

/// Fills `best` with the most likely tokens in order, and returns as many as are above -infinity.
std::span<const std::int32_t> most_likely(std::span<const float> logits,
                                          std::span<std::int32_t> best);

/// Draws from softmax(logits / temperature); at temperature 0, takes the first of the largest.
/// Only the most likely tokens whose probabilities reach `top_p` together can be drawn, and
/// only those that are at least `min_p` times as likely as the first.
std::int32_t sample(std::span<const float> logits, float peak, double temperature,
                    std::mt19937_64& random, double top_p = 1, double min_p = 0);

}  // namespace warploom
