// Elementary functions on f32 vectors, to about 1e-6 relative. Included once for each target.
// The polynomials are minimax fits of the relative error over the stated ranges.

#if defined(WARPLOOM_CPU_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WARPLOOM_CPU_MATH_INL_H
#undef WARPLOOM_CPU_MATH_INL_H
#else
#define WARPLOOM_CPU_MATH_INL_H
#endif

#include <cmath>
#include <limits>
#include <numbers>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE::math {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// Coefficients start with the constant term.
template <typename... Higher>
HWY_INLINE Vec polynomial(Vec x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    static_cast<void>(x);
    return splat(lowest);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(lowest));
  }
}

/// Unlike the instructions, these two keep a NaN from either side.
HWY_INLINE Vec min(Vec a, Vec b) { return hn::IfThenElse(hn::Or(a < b, hn::IsNaN(a)), a, b); }
HWY_INLINE Vec max(Vec a, Vec b) { return hn::IfThenElse(hn::Or(a > b, hn::IsNaN(a)), a, b); }

/// Adding this rounds a small float to an integer, which the low bits of the sum then hold. The
/// 127 makes those bits a biased exponent.
constexpr float exponent_shifter = 0x1.8p23F + 127;

/// 2^n, from n + exponent_shifter.
HWY_INLINE Vec power_of_two(Vec shifted) {
  return hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(ints, shifted)));
}

/// exp(x) / 2^n, for the whole n nearest to x / ln 2. The first part of ln 2 multiplies exactly.
HWY_INLINE Vec exp_fraction(Vec x, Vec n) {
  const Vec r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  return polynomial(r, 1.0F, 0.999999702F, 0.499991477F, 0.166676372F, 0.0418981314F,
                    0.00829029549F);
}

HWY_INLINE Vec exp(Vec x) {
  x = hn::IfThenElse(x < splat(-104), splat(-104), hn::IfThenElse(x > splat(89), splat(89), x));
  const Vec shifter = splat(exponent_shifter);
  const Vec n = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), shifter) - shifter;
  // 2^n comes as two factors, as it is itself out of range next to overflow and for subnormals.
  const Vec half = hn::MulAdd(n, splat(0.5F), shifter);
  return exp_fraction(x, n) * power_of_two(half) * power_of_two(n - (half - shifter) + shifter);
}

/// exp(x) for x up to 88. Results below 2e-35 become zero, since subnormals would slow what
/// follows.
HWY_INLINE Vec decay(Vec x) {
  const Vec shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(exponent_shifter));
  const Vec fraction = exp_fraction(x, shifted - splat(exponent_shifter));
  return hn::IfThenZeroElse(x < splat(-80), fraction * power_of_two(shifted));
}

HWY_INLINE Vec log(Vec x) {
  const auto is_subnormal = x < splat(std::numeric_limits<float>::min());
  const auto bits = hn::BitCast(ints, hn::IfThenElse(is_subnormal, x * splat(0x1p24F), x));
  // x = m * 2^n with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh((m - 1) / (m + 1)).
  const auto n = hn::ShiftRight<23>(bits - hn::BitCast(ints, splat(0.70710678F)));
  const Vec m = hn::BitCast(floats, bits - hn::ShiftLeft<23>(n));
  const Vec s = (m - splat(1)) / (m + splat(1));
  const Vec log_m = s * polynomial(s * s, 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9);
  const Vec exponent = hn::ConvertTo(floats, n) - hn::IfThenElseZero(is_subnormal, splat(24));
  const Vec finite = hn::MulAdd(exponent, splat(std::numbers::ln2_v<float>), log_m);
  const Vec special = hn::IfThenElse(x == splat(0), splat(-infinity),
                                     hn::IfThenElse(x < splat(0), hn::NaN(floats), x));
  return hn::IfThenElse(hn::And(x > splat(0), x < splat(infinity)), finite, special);
}

/// sin(x + quarter_turns * pi / 2), for |x| up to `largest_angle`.
constexpr float largest_angle = 8192;
HWY_INLINE Vec turned_sine(Vec x, int quarter_turns) {
  // The first two parts of pi / 2 have so few bits that they multiply exactly.
  const Vec shifter = splat(0x1.8p23F);
  const Vec shifted = hn::MulAdd(x, splat(2 / std::numbers::pi_v<float>), shifter);
  const Vec n = shifted - shifter;
  Vec r = hn::NegMulAdd(n, splat(1.5703125F), x);
  r = hn::NegMulAdd(n, splat(4.837512969970703125e-4F), r);
  r = hn::NegMulAdd(n, splat(7.54978995489188216e-8F), r);
  const Vec square = r * r;
  const Vec sine = r * polynomial(square, 1.0F, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880);
  const Vec cosine =
      polynomial(square, 1.0F, -0.5F, 1.0F / 24, -1.0F / 720, 1.0F / 40320, -1.0F / 3628800);
  const auto quadrant = hn::BitCast(ints, shifted) + hn::Set(ints, quarter_turns);
  const auto is_odd = hn::RebindMask(floats, hn::TestBit(quadrant, hn::Set(ints, 1)));
  const Vec sign = hn::BitCast(floats, hn::ShiftLeft<30>(hn::And(quadrant, hn::Set(ints, 2))));
  return hn::Xor(hn::IfThenElse(is_odd, cosine, sine), sign);
}

/// Larger angles need more digits of pi, and are left to the C library.
template <int QuarterTurns>
HWY_INLINE Vec sine(Vec x) {
  const Vec near = turned_sine(x, QuarterTurns);
  const auto is_near = hn::Abs(x) <= splat(largest_angle);
  if (hn::AllTrue(floats, is_near)) return near;
  float far[lanes];
  store(floats, x, far);
  for (float& each : far) each = QuarterTurns == 0 ? std::sin(each) : std::cos(each);
  return hn::IfThenElse(is_near, near, load(floats, far));
}

HWY_INLINE Vec sigmoid(Vec x) {
  const Vec small = exp(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < splat(0), small, splat(1)) / (splat(1) + small);
}

HWY_INLINE Vec tanh(Vec x) {
  const Vec size = hn::Abs(x);
  const Vec near = size * polynomial(x * x, 0.99999994F, -0.333327949F, 0.133188754F,
                                     -0.0525892079F, 0.0163152311F);
  const Vec small = decay(size * splat(-2));
  const Vec far = (splat(1) - small) / (splat(1) + small);
  return hn::CopySignToAbs(hn::IfThenElse(size < splat(0.55F), near, far), x);
}

/// erfc(z) * exp(z^2), for z in [0, 10].
HWY_INLINE Vec scaled_erfc(Vec z) {
  const Vec t = splat(1) / hn::MulAdd(z, splat(0.4F), splat(1));
  return t * polynomial(t, 0.225638241F, 0.226375267F, 0.202368468F, 0.191526785F, 0.0841059387F,
                        0.0817149058F, 0.0894097686F, -0.142924353F, 0.041785039F);
}

HWY_INLINE Vec erf(Vec x) {
  const Vec size = hn::Abs(x);
  const Vec near = size * polynomial(x * x, 1.12837911F, -0.376119286F, 0.112737335F,
                                     -0.0263601914F, 0.00415876973F);
  const Vec far = hn::NegMulAdd(scaled_erfc(size), decay(hn::Neg(x * x)), splat(1));
  return hn::CopySignToAbs(hn::IfThenElse(size < splat(0.75F), near, far), x);
}

/// Through erfc, which keeps the negative tail accurate where 1 + erf would cancel.
HWY_INLINE Vec gelu(Vec x) {
  const Vec tail =
      scaled_erfc(hn::Abs(x) * splat(0.70710678F)) * splat(0.5F) * decay(x * x * splat(-0.5F));
  return x * hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
}

/// (1 + tanh u) / 2 is sigmoid(2u).
HWY_INLINE Vec gelu_tanh(Vec x) {
  constexpr float scale = 1.59576912F;  // 2 sqrt(2 / pi)
  return x * sigmoid(x * polynomial(x * x, scale, scale * 0.044715F));
}

}  // namespace warploom::cpu::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
