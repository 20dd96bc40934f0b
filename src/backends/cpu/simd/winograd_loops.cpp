// The transforms of F(4, 3), which evaluate polynomials at 0, a, -a, b, -b and infinity.

#include "backends/cpu/simd/loops.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/winograd_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE {
namespace {

using Line = Vec[winograd_inputs];

/// These lose about half as much to rounding as the usual 1 and 2. Their product must be 1.
constexpr float a = 2.0F / 3, b = 1.5F;

HWY_INLINE void set_pair(Vec even, Vec odd, float point, Vec* pair) {
  pair[0] = hn::MulAdd(odd, splat(point), even);
  pair[1] = hn::NegMulAdd(odd, splat(point), even);
}

HWY_INLINE void of_pixels(const Line& d, Line& y) {
  const Vec aa = splat(a * a), bb = splat(b * b), both = splat(a * a + b * b);
  y[0] = hn::NegMulAdd(d[2], both, d[0] + d[4]);
  set_pair(hn::NegMulAdd(d[2], bb, d[4]), hn::NegMulAdd(d[1], bb, d[3]), a, y + 1);
  set_pair(hn::NegMulAdd(d[2], aa, d[4]), hn::NegMulAdd(d[1], aa, d[3]), b, y + 3);
  y[5] = hn::NegMulAdd(d[3], both, d[1] + d[5]);
}

/// The interpolation's divisors are left to `of_products`, which runs less often.
HWY_INLINE void of_taps(const Line& g, Line& y) {
  y[0] = g[0];
  set_pair(hn::MulAdd(g[2], splat(a * a), g[0]), g[1], a, y + 1);
  set_pair(hn::MulAdd(g[2], splat(b * b), g[0]), g[1], b, y + 3);
  y[5] = g[2];
}

HWY_INLINE void of_products(const Line& m, Line& y) {
  constexpr float near = 1 / (2 * a * a * (a * a - b * b)), far = 1 / (2 * b * b * (b * b - a * a));
  const Vec even = m[1] + m[2], odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
  y[0] = hn::MulAdd(even, splat(near), hn::MulAdd(far_even, splat(far), m[0]));
  y[1] = hn::MulAdd(odd, splat(near * a), far_odd * splat(far * b));
  y[2] = hn::MulAdd(even, splat(near * a * a), far_even * splat(far * b * b));
  y[3] =
      hn::MulAdd(odd, splat(near * a * a * a), hn::MulAdd(far_odd, splat(far * b * b * b), m[5]));
}

/// Applies `Function` down each column of a square, and then across each line.
template <auto Function, int Inputs, int Outputs, typename T, bool MayBeCut = false>
void transform(const SquareTransform& given) {
  const SquareTransform t = given;  // The stores could otherwise change it.
  for (std::int64_t square = 0; square < t.count; square += lanes) {
    Line lines[Outputs], x, y;
    WARPLOOM_UNROLL
    for (int j = 0; j < Inputs; ++j) {
      const T* from = static_cast<const T*>(t.from) + square + j * t.from_strides[1];
      WARPLOOM_UNROLL
      for (int i = 0; i < Inputs; ++i) {
        const bool is_cut = MayBeCut && (i >= t.present[0] || j >= t.present[1]);
        x[i] = is_cut ? hn::Zero(floats) : load(floats, from + i * t.from_strides[0]);
      }
      Function(x, y);
      WARPLOOM_UNROLL
      for (int i = 0; i < Outputs; ++i) lines[i][j] = y[i];
    }
    WARPLOOM_UNROLL
    for (int i = 0; i < Outputs; ++i) {
      float* to = t.to + square + i * t.to_strides[0];
      Function(lines[i], y);
      WARPLOOM_UNROLL
      for (int j = 0; j < Outputs; ++j) store(floats, y[j], to + j * t.to_strides[1]);
    }
  }
}

template <typename T>
constexpr TransformLoop transform_taps = transform<of_taps, winograd_taps, winograd_inputs, T>;

void peaks(const float* pixels, std::int64_t count, std::int64_t channels, std::int32_t* out) {
  const hn::RebindToSigned<Floats> integers;
  for (std::int64_t pixel = 0; pixel < count; ++pixel, pixels += channels) {
    auto peak = hn::Zero(integers);
    for (std::int64_t channel = 0; channel < channels; channel += lanes) {
      peak = hn::Max(peak, hn::BitCast(integers, hn::Abs(load(floats, pixels + channel))));
    }
    out[pixel] = hn::GetLane(hn::MaxOfLanes(integers, peak));
  }
}

WinogradLoops loops() {
  return {.pixels = transform<of_pixels, winograd_inputs, winograd_inputs, float, true>,
          .taps = {transform_taps<float>, transform_taps<F16>, transform_taps<BF16>},
          .products = transform<of_products, winograd_inputs, winograd_outputs, float>,
          .peaks = peaks};
}

}  // namespace
}  // namespace warploom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warploom::cpu {

WinogradLoops winograd_loops(std::int64_t target) {
  return WARPLOOM_CALL_FOR_TARGET(target, loops);
}

}  // namespace warploom::cpu
#endif
