#include "models/whisper/logit_math.h"

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "models/whisper/logit_math.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace warploom::whisper::HWY_NAMESPACE {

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

float sum_exp(const float* values, std::size_t count, float peak, float scale) {
  const std::size_t lanes = hn::Lanes(tag);
  // Anything lower adds nothing to the sum, and would pass through slow subnormal numbers.
  const auto lowest = hn::Set(tag, -60.0F);
  auto sums = hn::Zero(tag);
  std::size_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    const auto shifted = hn::Sub(hn::LoadU(tag, values + i), hn::Set(tag, peak));
    sums = hn::Add(sums, hn::Exp(tag, hn::Max(hn::Mul(shifted, hn::Set(tag, scale)), lowest)));
  }
  float sum = hn::GetLane(hn::SumOfLanes(tag, sums));
  for (; i < count; ++i) sum += std::exp((values[i] - peak) * scale);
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

}  // namespace warploom::whisper::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::whisper {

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

float sum_exp(std::span<const float> values, float peak, float scale) {
  return HWY_DYNAMIC_DISPATCH(sum_exp)(values.data(), values.size(), peak, scale);
}

float log_sum_exp(std::span<const float> values, float peak) {
  return std::isinf(peak) ? peak : peak + std::log(sum_exp(values, peak));
}

std::size_t find_above(std::span<const float> values, float threshold) {
  return HWY_DYNAMIC_DISPATCH(find_above)(values.data(), values.size(), threshold);
}

}  // namespace warploom::whisper
#endif
