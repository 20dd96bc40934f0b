#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "warploom/array.h"

namespace warploom::test {

inline std::vector<DType> quantised_types() {
  std::vector<DType> all;
  for (auto i = static_cast<int>(DType::q4_0); i <= static_cast<int>(DType::fp8_g128); ++i) {
    if (is_quantised(static_cast<DType>(i))) all.push_back(static_cast<DType>(i));
  }
  return all;
}

/// FP8 and NVFP4 come with a scale, and their smallest blocks are not small.
inline float largest_of(DType dtype) {
  if (dtype == DType::fp8) return 448;
  return dtype == DType::nvfp4 ? 32 : 0.5F;
}

/// Any bytes make a block, but that a zero point must be one of the codes.
inline void limit_zero_point(Array& block) {
  if (block.dtype() < DType::int4_g32 || block.dtype() > DType::int8_g32) return;
  const std::span<std::byte> word = block.mutable_bytes().subspan(4, 4);
  if (block.dtype() != DType::int8_g32) word[0] &= std::byte{15};
  std::ranges::fill(word.subspan(1), std::byte{0});
}

/// Random bytes, so that every code and scale occurs. Only blocks of moderate values are kept.
inline Array random_blocks(const Shape& shape, DType dtype, std::mt19937& generator) {
  const StorageBlock block = block_of(dtype);
  const float largest = largest_of(dtype);
  std::vector<Array> blocks;
  while (blocks.size() < 61) {
    Array candidate(dtype, {block.elements});
    for (std::byte& byte : candidate.mutable_bytes()) byte = static_cast<std::byte>(generator());
    limit_zero_point(candidate);
    const Array values = candidate.to(DType::f32);
    const auto fits = [&](float x) { return std::abs(x) <= largest; };
    const auto matters = [&](float x) { return std::abs(x) > largest / 8; };
    if (std::ranges::all_of(values.values<float>(), fits) &&
        std::ranges::any_of(values.values<float>(), matters)) {
      blocks.push_back(candidate);
    }
  }
  Array array(dtype, shape);
  for (auto rest = array.mutable_bytes(); !rest.empty(); rest = rest.subspan(block.bytes)) {
    std::ranges::copy(blocks[generator() % blocks.size()].bytes(), rest.begin());
  }
  return array;
}

}  // namespace warploom::test
