#include "models/common/logit_math.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "models/common/logit_math.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace warploom::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> tag;

bool all_finite(const float* values, std::size_t count) {
  const std::size_t lanes = hn::Lanes(tag);
  // x - x is NaN, which has bits set, unless x is finite.
  auto bits = hn::Zero(tag);
  std::size_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    const auto x = hn::LoadU(tag, values + i);
    bits = hn::Or(bits, hn::Sub(x, x));
  }
  return hn::AllTrue(tag, hn::Eq(bits, hn::Zero(tag))) &&
         std::all_of(values + i, values + count, [](float x) { return std::isfinite(x); });
}

float max_of(const float* values, std::size_t count) {
  const std::size_t lanes = hn::Lanes(tag);
  auto even = hn::Set(tag, -std::numeric_limits<float>::infinity());
  auto odd = even;
  std::size_t i = 0;
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    even = hn::Max(even, hn::LoadU(tag, values + i));
    odd = hn::Max(odd, hn::LoadU(tag, values + i + lanes));
  }
  float peak = hn::GetLane(hn::MaxOfLanes(tag, hn::Max(even, odd)));
  for (; i < count; ++i) peak = std::max(peak, values[i]);
  return peak;
}

/// 2^x for x <= 0, within a few units in the last place. Without the special cases of a general
/// exp, it is several times as fast.
template <typename Vector>
HWY_INLINE Vector power_of_two(Vector x) {
  // Anything lower adds nothing to a sum, and would leave the range of normal numbers.
  x = hn::Max(x, hn::Set(tag, -100.0F));
  // Floats this large are whole numbers, so the sum has round(x) in its low bits.
  const auto large = hn::Set(tag, 0x1.8p23F);
  const auto rounded = hn::Add(x, large);
  const auto y =
      hn::Mul(hn::Sub(x, hn::Sub(rounded, large)), hn::Set(tag, std::numbers::ln2_v<float>));

  auto series = hn::MulAdd(y, hn::Set(tag, 1.0F / 720), hn::Set(tag, 1.0F / 120));
  series = hn::MulAdd(y, series, hn::Set(tag, 1.0F / 24));
  series = hn::MulAdd(y, series, hn::Set(tag, 1.0F / 6));
  series = hn::MulAdd(y, series, hn::Set(tag, 1.0F / 2));
  series = hn::MulAdd(y, series, hn::Set(tag, 1.0F));
  series = hn::MulAdd(y, series, hn::Set(tag, 1.0F));

  const hn::ScalableTag<std::uint32_t> bits;
  const auto exponent = hn::ShiftLeft<23>(hn::BitCast(bits, rounded));
  return hn::BitCast(tag, hn::Add(hn::BitCast(bits, series), exponent));
}

float sum_exp(const float* values, std::size_t count, float peak, float scale, float floor) {
  const std::size_t lanes = hn::Lanes(tag);
  const auto factor = hn::Set(tag, scale * std::numbers::log2e_v<float>);
  auto sums = hn::Zero(tag);
  std::size_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    const auto x = hn::LoadU(tag, values + i);
    const auto term = power_of_two(hn::Mul(hn::Sub(x, hn::Set(tag, peak)), factor));
    sums = hn::Add(sums, hn::IfThenElseZero(hn::Gt(x, hn::Set(tag, floor)), term));
  }
  float sum = hn::GetLane(hn::SumOfLanes(tag, sums));
  for (; i < count; ++i) sum += values[i] > floor ? std::exp((values[i] - peak) * scale) : 0;
  return sum;
}

std::size_t find_above(const float* values, std::size_t count, float threshold) {
  const std::size_t lanes = hn::Lanes(tag);
  std::size_t i = 0;
  while (i + lanes <= count &&
         hn::AllFalse(tag, hn::Gt(hn::LoadU(tag, values + i), hn::Set(tag, threshold)))) {
    i += lanes;
  }
  while (i < count && values[i] <= threshold) ++i;
  return i;
}

}  // namespace warploom::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom {

HWY_EXPORT(all_finite);
HWY_EXPORT(max_of);
HWY_EXPORT(sum_exp);
HWY_EXPORT(find_above);

bool all_finite(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(all_finite)(values.data(), values.size());
}

float max_of(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(max_of)(values.data(), values.size());
}

float sum_exp(std::span<const float> values, float peak, float scale, float floor) {
  return HWY_DYNAMIC_DISPATCH(sum_exp)(values.data(), values.size(), peak, scale, floor);
}

std::size_t find_above(std::span<const float> values, float threshold) {
  return HWY_DYNAMIC_DISPATCH(find_above)(values.data(), values.size(), threshold);
}

}  // namespace warploom
#endif
