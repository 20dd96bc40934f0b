#pragma once

#include <bit>
#include <cstdint>
#include <span>

namespace warploom {

/// Without a branch, so that the loop is vectorised.
inline bool all_finite(std::span<const float> values) {
  constexpr std::uint32_t exponent = 0x7F800000, lowest_of_exponent = 0x00800000;
  std::uint32_t carries = 0;
  for (const float x : values)
    carries |= (std::bit_cast<std::uint32_t>(x) & exponent) + lowest_of_exponent;
  return carries >> 31 == 0;
}

}  // namespace warploom
