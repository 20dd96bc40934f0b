// The transforms of F(4, 3), which evaluate polynomials at 0, 1, -1, 2, -2 and infinity.

#include "backends/cpu/simd/loops.h"
#include "backends/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/winograd_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE {
namespace {

using Points = Vec[winograd_points];

HWY_INLINE void of_pixels(const Points& d, Points& y) {
  const Vec even = hn::MulAdd(d[2], splat(-4), d[4]), odd = hn::MulAdd(d[1], splat(-4), d[3]);
  const Vec far_even = d[4] - d[2], far_odd = d[3] - d[1];
  y[0] = hn::MulAdd(d[0] - d[2], splat(4), far_even);
  y[1] = even + odd;
  y[2] = even - odd;
  y[3] = hn::MulAdd(far_odd, splat(2), far_even);
  y[4] = hn::MulAdd(far_odd, splat(-2), far_even);
  y[5] = hn::MulAdd(far_odd, splat(-4), d[5] - d[3]);
}

HWY_INLINE void of_taps(const Points& g, Points& y) {
  const Vec even = (g[0] + g[2]) * splat(-1.0F / 6);
  const Vec far_even = hn::MulAdd(g[2], splat(4), g[0]) * splat(1.0F / 24);
  y[0] = g[0] * splat(0.25F);
  y[1] = hn::MulAdd(g[1], splat(-1.0F / 6), even);
  y[2] = hn::MulAdd(g[1], splat(1.0F / 6), even);
  y[3] = hn::MulAdd(g[1], splat(1.0F / 12), far_even);
  y[4] = hn::MulAdd(g[1], splat(-1.0F / 12), far_even);
  y[5] = g[2];
}

HWY_INLINE void of_products(const Points& m, Points& y) {
  const Vec even = m[1] + m[2], odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
  y[0] = m[0] + even + far_even;
  y[1] = hn::MulAdd(far_odd, splat(2), odd);
  y[2] = hn::MulAdd(far_even, splat(4), even);
  y[3] = hn::MulAdd(far_odd, splat(8), odd) + m[5];
}

template <auto Function, int Outputs, typename T>
void transform(const PointTransform& given) {
  const PointTransform t = given;  // The stores could otherwise change it.
  for (std::int64_t row = 0; row < t.rows; ++row) {
    const T* from = static_cast<const T*>(t.from) + row * t.from_row_stride;
    float* to = t.to + row * t.to_row_stride;
    for (std::int64_t col = 0; col < t.cols; col += lanes) {
      Points x, y;
      WARPLOOM_UNROLL
      for (int i = 0; i < winograd_points; ++i) {
        x[i] = i < t.inputs ? load(floats, from + i * t.from_stride + col) : hn::Zero(floats);
      }
      Function(x, y);
      WARPLOOM_UNROLL
      for (int i = 0; i < Outputs; ++i) store(floats, y[i], to + i * t.to_stride + col);
    }
  }
}

WinogradLoops loops() {
  return {
      .pixels = transform<of_pixels, winograd_points, float>,
      .taps = {transform<of_taps, winograd_points, float>, transform<of_taps, winograd_points, F16>,
               transform<of_taps, winograd_points, BF16>},
      .products = transform<of_products, winograd_outputs, float>};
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
