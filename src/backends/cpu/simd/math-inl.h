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

#include "backends/cpu/simd/loops.h"
#include "backends/cpu/simd/targets.h"
#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace warploom::cpu::HWY_NAMESPACE::math {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// Vectors that take each step of a function together. One vector's steps wait for each other, and
/// are too many for the processor to find those of the next behind them.
template <int Count>
struct Several {
  Vec each[Count];
};

HWY_INLINE Vec part_of(Vec x, int /*i*/) { return x; }
template <int Count>
HWY_INLINE Vec part_of(const Several<Count>& x, int i) {
  return x.each[i];
}

/// Applies `function` to a vector, or to each of several.
template <typename Function, typename... Others>
HWY_INLINE Vec step(const Function& function, Vec x, Others... others) {
  return function(x, others...);
}
template <typename Function, int Count, typename... Others>
HWY_INLINE Several<Count> step(const Function& function, Several<Count> x,
                               const Others&... others) {
  WARPLOOM_UNROLL
  for (int i = 0; i < Count; ++i) x.each[i] = function(x.each[i], part_of(others, i)...);
  return x;
}

template <typename V, typename... Others>
HWY_INLINE V mul_add(V x, const Others&... others) {
  return step([](Vec a, Vec b, Vec c) WARPLOOM_INLINED { return hn::MulAdd(a, b, c); }, x,
              others...);
}

/// Coefficients start with the constant term.
template <typename V, typename... Higher>
HWY_INLINE V polynomial(V x, float lowest, float next, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return mul_add(x, splat(next), splat(lowest));
  } else {
    return mul_add(polynomial(x, next, higher...), x, splat(lowest));
  }
}

// All but the last keep a NaN, from either side or from `x`. x86's instructions give their second
// operand unless the first beats it.
#if HWY_ARCH_X86
HWY_INLINE Vec min(Vec a, Vec b) { return hn::IfThenElse(hn::IsNaN(a), a, hn::Min(a, b)); }
HWY_INLINE Vec max(Vec a, Vec b) { return hn::IfThenElse(hn::IsNaN(a), a, hn::Max(a, b)); }
HWY_INLINE Vec at_most(Vec x, Vec bound) { return hn::Min(bound, x); }
HWY_INLINE Vec at_least(Vec x, Vec bound) { return hn::Max(bound, x); }
HWY_INLINE Vec number_at_least(Vec x, Vec bound) { return hn::Max(x, bound); }
#else
HWY_INLINE Vec min(Vec a, Vec b) { return hn::IfThenElse(hn::Or(a < b, hn::IsNaN(a)), a, b); }
HWY_INLINE Vec max(Vec a, Vec b) { return hn::IfThenElse(hn::Or(a > b, hn::IsNaN(a)), a, b); }
HWY_INLINE Vec at_most(Vec x, Vec bound) { return hn::IfThenElse(x > bound, bound, x); }
HWY_INLINE Vec at_least(Vec x, Vec bound) { return hn::IfThenElse(x < bound, bound, x); }
HWY_INLINE Vec number_at_least(Vec x, Vec bound) { return hn::IfThenElse(x > bound, x, bound); }
#endif

HWY_INLINE Vec clamp(Vec x, Vec low, Vec high) { return at_most(at_least(x, low), high); }

template <int Rows, int Vectors>
HWY_INLINE void activate(Vec (&block)[Rows][Vectors], const Activation& how) {
  const auto each = [&](const auto& function) WARPLOOM_INLINED {
    WARPLOOM_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) {
      block[i / Vectors][i % Vectors] = function(block[i / Vectors][i % Vectors]);
    }
  };
  if (how.kind == Activation::relu) {
    each([](Vec x) WARPLOOM_INLINED { return hn::IfThenZeroElse(x <= splat(0), x); });
  } else if (how.kind == Activation::clamp) {
    const Vec low = splat(how.low), high = splat(how.high);
    each([&](Vec x) WARPLOOM_INLINED { return clamp(x, low, high); });
  } else if (how.kind == Activation::hard_swish) {
    each([](Vec x) WARPLOOM_INLINED {
      return x * clamp(hn::MulAdd(x, splat(1.0F / 6), splat(0.5F)), splat(0), splat(1));
    });
  }
}

/// Adding this rounds a small float to an integer, which the low bits of the sum then hold. The
/// 127 makes those bits a biased exponent.
constexpr float exponent_shifter = 0x1.8p23F + 127;

/// 2^n, from n + exponent_shifter.
HWY_INLINE Vec power_of_two(Vec shifted) {
  return hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(ints, shifted)));
}

/// exp(x) / 2^n, for the whole n nearest to x / ln 2. The first part of ln 2 multiplies exactly.
template <typename V>
HWY_INLINE V exp_fraction(V x, V n) {
  const V r = mul_add(n, splat(2.12194440e-4F), mul_add(n, splat(-0.693359375F), x));
  return polynomial(r, 1.0F, 0.999999702F, 0.499991477F, 0.166676372F, 0.0418981314F,
                    0.00829029549F);
}

/// exp(x) * 2^shift + term, where that power of two is in range.
template <typename V>
HWY_INLINE V shifted_exp(V x, float shift, float term) {
  const Vec shifter = splat(exponent_shifter + shift);
  const V shifted = mul_add(x, splat(std::numbers::log2e_v<float>), shifter);
  const V n = step([&](Vec sum) WARPLOOM_INLINED { return sum - shifter; }, shifted);
  const V power = step([](Vec sum) WARPLOOM_INLINED { return power_of_two(sum); }, shifted);
  return mul_add(exp_fraction(x, n), power, splat(term));
}

HWY_INLINE Vec exp(Vec x) {
  x = clamp(x, splat(-104), splat(89));
  const Vec shifter = splat(exponent_shifter);
  const Vec n = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), shifter) - shifter;
  // 2^n comes as two factors, as it is itself out of range next to overflow and for subnormals.
  const Vec half = hn::MulAdd(n, splat(0.5F), shifter);
  return exp_fraction(x, n) * power_of_two(half) * power_of_two(n - (half - shifter) + shifter);
}

/// exp(x) for x up to 88. Results below 2e-35 become zero, since subnormals would slow what
/// follows.
template <typename V>
HWY_INLINE V decay(V x) {
  const auto flushed = [](Vec y, Vec exponent) WARPLOOM_INLINED {
    return hn::IfThenZeroElse(exponent < splat(-80), y);
  };
  return step(flushed, shifted_exp(x, 0, 0), x);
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

template <typename V>
HWY_INLINE V times(V x, V y) {
  return step([](Vec a, Vec b) WARPLOOM_INLINED { return a * b; }, x, y);
}

/// Both sides of the quotient are 2^32 times too small, so that neither overflows before it is 0.
template <typename V>
HWY_INLINE V sigmoid(V x) {
  const auto exponent = [](Vec y)
                            WARPLOOM_INLINED { return clamp(hn::Neg(y), splat(-60), splat(111)); };
  return step([](Vec sum) WARPLOOM_INLINED { return splat(0x1p-32F) / sum; },
              shifted_exp(step(exponent, x), -32, 0x1p-32F));
}

template <typename V>
HWY_INLINE V silu(V x) {
  return times(x, sigmoid(x));
}

HWY_INLINE Vec tanh(Vec x) {
  const Vec size = hn::Abs(x);
  const Vec near = size * polynomial(x * x, 0.99999994F, -0.333327949F, 0.133188754F,
                                     -0.0525892079F, 0.0163152311F);
  const Vec small = decay(size * splat(-2));
  const Vec far = (splat(1) - small) / (splat(1) + small);
  return hn::CopySignToAbs(hn::IfThenElse(size < splat(0.55F), near, far), x);
}

/// erfc(z) * exp(z^2), for z = |x| * scale in [0, 10].
template <typename V>
HWY_INLINE V scaled_erfc(V x, float scale = 1) {
  const auto inverse = [&](Vec y) WARPLOOM_INLINED {
    return splat(1) / hn::MulAdd(hn::Abs(y), splat(0.4F * scale), splat(1));
  };
  const V t = step(inverse, x);
  return times(t,
               polynomial(t, 0.225638241F, 0.226375267F, 0.202368468F, 0.191526785F, 0.0841059387F,
                          0.0817149058F, 0.0894097686F, -0.142924353F, 0.041785039F));
}

HWY_INLINE Vec erf(Vec x) {
  const Vec size = hn::Abs(x);
  const Vec near = size * polynomial(x * x, 1.12837911F, -0.376119286F, 0.112737335F,
                                     -0.0263601914F, 0.00415876973F);
  const Vec far = hn::NegMulAdd(scaled_erfc(size), decay(hn::Neg(x * x)), splat(1));
  return hn::CopySignToAbs(hn::IfThenElse(size < splat(0.75F), near, far), x);
}

/// Through erfc, which keeps the negative tail accurate where 1 + erf would cancel.
template <typename V>
HWY_INLINE V gelu(V x) {
  const V bell = decay(step([](Vec y) WARPLOOM_INLINED { return y * y * splat(-0.5F); }, x));
  const auto scaled = [](Vec y, Vec erfc) WARPLOOM_INLINED {
    return y * splat(0.5F) * hn::IfThenElse(y < splat(0), erfc, splat(2) - erfc);
  };
  return step(scaled, x, times(scaled_erfc(x, 0.70710678F), bell));
}

/// (1 + tanh u) / 2 is sigmoid(2u).
template <typename V>
HWY_INLINE V gelu_tanh(V x) {
  constexpr float scale = 1.59576912F;  // 2 sqrt(2 / pi)
  return times(x, sigmoid(times(x, polynomial(times(x, x), scale, scale * 0.044715F))));
}

}  // namespace warploom::cpu::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
