#include "runtime/f16_range.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ir/primitives.h"
#include "ir/rewrite.h"

namespace warploom::runtime {
namespace {

constexpr float least_normal = 0x1p-14F;
constexpr std::int16_t least_normal_bits = 0x0400, infinity_bits = 0x7C00;

/// The bits of the largest magnitude.
std::int16_t peak_of(std::span<const std::int16_t> halves) {
  // A loop of a fixed length is vectorised.
  constexpr std::size_t block = 256;
  std::int16_t peak = 0;
  const auto add = [&](std::int16_t bits) {
    peak = std::max(peak, static_cast<std::int16_t>(bits & 0x7FFF));
  };
  for (; halves.size() >= block; halves = halves.subspan(block)) {
    for (std::size_t i = 0; i < block; ++i) add(halves[i]);
  }
  std::ranges::for_each(halves, add);
  return peak;
}

bool is_zeros(const Tensor& x) {
  const auto* leaf = ir::op_of<ir::Constant>(x);
  return leaf != nullptr &&
         std::ranges::all_of(leaf->value.bytes(), [](std::byte b) { return b == std::byte{0}; });
}

}  // namespace

bool underflows_f16(std::span<const std::byte> floats) {
  const std::span values(reinterpret_cast<const float*>(floats.data()),
                         floats.size() / sizeof(float));
  return std::ranges::all_of(values, [](float x) { return std::abs(x) < least_normal; }) &&
         std::ranges::any_of(values, [](float x) { return x != 0; });
}

bool has_left_range(const Array& values, const Tensor& source) {
  const std::int16_t peak = peak_of({reinterpret_cast<const std::int16_t*>(values.bytes().data()),
                                     static_cast<std::size_t>(values.size())});
  if (peak == 0) return std::ranges::none_of(ir::topological_order({source}), is_zeros);
  return peak < least_normal_bits || peak >= infinity_bits;
}

}  // namespace warploom::runtime
