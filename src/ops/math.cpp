#include "warploom/ops/math.h"

#include <array>
#include <cfloat>
#include <numbers>
#include <span>

#include "ops/helpers.h"

namespace warploom {
namespace {

using namespace ops;
using ir::widened;
using std::numbers::ln2;
using std::numbers::pi;

/// Past this, x^2 + 1 is x^2, which may overflow.
constexpr double large = 1e9;

template <typename Formula>
Tensor unrounded(const Tensor& x, const Formula& formula) {
  return rounded_like(formula(widened(x)), x);
}

Tensor with_sign_of(const Tensor& x, const Tensor& size) { return where(x < 0, -size, size); }

/// True for -0 too.
Tensor is_negative(const Tensor& x) { return logical_or(x < 0, 1 / x < 0); }

/// The highest power comes first.
Tensor polynomial(const Tensor& x, std::span<const double> coefficients) {
  Tensor y = full({}, coefficients.front(), x.dtype());
  for (const double coefficient : coefficients.subspan(1)) y = y * x + coefficient;
  return y;
}

/// Whether a truncated division has left a remainder on the wrong side of zero.
Tensor overshoots(const Tensor& rest, const Operand& divisor) {
  return where(rest<0, divisor> full({}, 0, rest.dtype()),
               logical_and(rest > 0, divisor < full({}, 0, rest.dtype())));
}

}  // namespace

Tensor sign(const Tensor& x) {
  if (is_unsigned(x.dtype())) return minimum(x, 1);
  return where(x > 0, 1, where(x < 0, -1, x));
}

Tensor square(const Tensor& x) { return x * x; }
Tensor reciprocal(const Tensor& x) { return 1.0 / x; }

Tensor clip(const Tensor& x, const Operand& low, const Operand& high) {
  return minimum(maximum(x, low), high);
}

Tensor trunc(const Tensor& x) { return is_float(x.dtype()) ? where(x < 0, ceil(x), floor(x)) : x; }

Tensor remainder(const Operand& a, const Operand& b) {
  const Tensor rest = a % b;
  return where(overshoots(rest, b), rest + b, rest);
}

// From the remainder, as floor(a / b) would be one too many where the quotient rounds up.
Tensor floor_divide(const Operand& a, const Operand& b) {
  const Tensor rest = a % b, lacking = cast(overshoots(rest, b), rest.dtype());
  if (!is_float(rest.dtype())) return a / b - lacking;
  return where(equal(b, full({}, 0, rest.dtype())), a / b, round((a - rest) / b) - lacking);
}

// By squaring. Past 62, only parity can matter.
Tensor integer_power(const Tensor& base, const Tensor& exponent) {
  check(is_integer(base.dtype()) && is_integer(exponent.dtype()), "integer_power", {base, exponent},
        "needs integers");
  const Tensor size = abs(cast(exponent, DType::i64));
  Tensor bits = minimum(size, 62 + size % 2), power = base, y = full({}, 1, base.dtype());
  for (int bit = 0; bit < 6; ++bit, bits = bits / 2, power = power * power) {
    y = where(equal(bits % 2, 1), y * power, y);
  }
  return where(exponent < 0, 1 / y, y);
}

// Through tanh, which is accurate near zero, where exp(x) - 1 is not.
Tensor expm1(const Tensor& x) {
  return unrounded(x, [](const Tensor& v) { return tanh(v / 2) * (exp(v) + 1); });
}

// The quotient makes up for what 1 + x loses to rounding.
Tensor log1p(const Tensor& x) {
  return unrounded(x, [](const Tensor& v) {
    const Tensor sum = 1 + v;
    return where(logical_or(equal(sum, 1), equal(sum, infinity)), v, log(sum) * (v / (sum - 1)));
  });
}

Tensor log2(const Tensor& x) { return rounded_like(log(widened(x)) / ln2, x); }
Tensor log10(const Tensor& x) { return rounded_like(log(widened(x)) / std::numbers::ln10, x); }

Tensor logaddexp(const Tensor& a, const Tensor& b) {
  const Tensor peak = maximum(a, b), gap = widened(minimum(a, b)) - peak;
  return rounded_like(where(isinf(peak), peak, peak + log1p(exp(gap))), peak);
}

// The two polynomials of Giles's "Approximating the erfinv function". Newton's method takes them
// on to f64, in whose far tail it starts from the asymptote.
Tensor hypot(const Tensor& a, const Tensor& b) {
  const Tensor x = abs(widened(a)), y = abs(widened(b)), large = maximum(x, y);
  const Tensor size = large * sqrt(1 + square(where(equal(x, y), 1, minimum(x, y) / large)));
  return rounded_like(where(logical_or(isinf(x), isinf(y)), infinity, size), a + b);
}

Tensor erfinv(const Tensor& x) {
  static constexpr std::array centre{2.81022636e-08,  3.43273939e-07, -3.5233877e-06,
                                     -4.39150654e-06, 0.00021858087,  -0.00125372503,
                                     -0.00417768164,  0.246640727,    1.50140941};
  static constexpr std::array tail{-0.000200214257, 0.000100950558, 0.00134934322,
                                   -0.00367342844,  0.00573950773,  -0.0076224613,
                                   0.00943887047,   1.00167406,     2.83297682};
  return unrounded(x, [](const Tensor& v) {
    const Tensor w = -log((1 - v) * (1 + v));
    Tensor y = v * where(w < 5, polynomial(w - 2.5, centre), polynomial(sqrt(w) - 3, tail));
    if (v.dtype() == DType::f64) {
      y = where(w > 16, v * sqrt(w - log(pi / 4 * w) / 2), y);
      for (int i = 0; i < 3; ++i)
        y = y - (erf(y) - v) * exp(y * y) / (2 * std::numbers::inv_sqrtpi);
    }
    return where(equal(abs(v), 1), v * infinity, y);
  });
}

Tensor tan(const Tensor& x) {
  return unrounded(x, [](const Tensor& v) { return sin(v) / cos(v); });
}

Tensor asin(const Tensor& x) {
  return unrounded(x, [](const Tensor& v) { return atan(v / sqrt((1 - v) * (1 + v))); });
}

Tensor acos(const Tensor& x) {
  return unrounded(x, [](const Tensor& v) { return 2 * atan(sqrt((1 - v) / (1 + v))); });
}

// Two halvings bring the angle below pi / 16, where five terms of the series are enough for f32,
// and eleven for f64.
Tensor atan(const Tensor& x) {
  return unrounded(x, [](const Tensor& v) {
    Tensor t = minimum(abs(v), 1 / abs(v));
    for (int i = 0; i < 2; ++i) t = t / (1 + sqrt(1 + t * t));
    const Tensor s = t * t;
    Tensor series = full({}, 0, v.dtype());
    for (int power = v.dtype() == DType::f64 ? 21 : 9; power > 0; power -= 2) {
      series = 1.0 / power - s * series;
    }
    const Tensor angle = 4 * t * series;
    return with_sign_of(v, where(abs(v) > 1, pi / 2 - angle, angle));
  });
}

Tensor atan2(const Tensor& y, const Tensor& x) {
  const Tensor rise = abs(widened(y)), run = abs(widened(x));
  // Two zeros, or two infinities, have no quotient.
  const Tensor acute = atan(where(equal(rise, run), sign(rise), rise / run));
  const Tensor angle = where(is_negative(widened(x)), pi - acute, acute);
  return rounded_like(where(is_negative(widened(y)), -angle, angle), y + x);
}

Tensor sinh(const Tensor& x) {
  return unrounded(x, [](const Tensor& v) { return tanh(v) * cosh(v); });
}

Tensor cosh(const Tensor& x) {
  return unrounded(x, [](const Tensor& v) { return exp(v - ln2) + exp(-v - ln2); });
}

Tensor asinh(const Tensor& x) {
  return unrounded(x, [](const Tensor& v) {
    const Tensor size = abs(v), near = log1p(size + v * v / (1 + sqrt(1 + v * v)));
    return with_sign_of(v, where(size > large, log(size) + ln2, near));
  });
}

Tensor acosh(const Tensor& x) {
  return unrounded(x, [](const Tensor& v) {
    return where(v > large, log(v) + ln2, log1p(v - 1 + sqrt(v - 1) * sqrt(v + 1)));
  });
}

Tensor atanh(const Tensor& x) {
  return unrounded(x, [](const Tensor& v) { return (log1p(v) - log1p(-v)) / 2; });
}

Tensor degrees(const Tensor& radians) {
  return rounded_like(widened(radians) * (180 / pi), radians);
}
Tensor radians(const Tensor& degrees) {
  return rounded_like(widened(degrees) * (pi / 180), degrees);
}

Tensor logical_xor(const Tensor& a, const Tensor& b) {
  return logical_and(logical_or(a, b), logical_not(logical_and(a, b)));
}

Tensor isnan(const Tensor& x) { return not_equal(x, x); }
Tensor isinf(const Tensor& x) { return equal(abs(widened(x)), infinity); }
Tensor isposinf(const Tensor& x) { return equal(widened(x), infinity); }
Tensor isneginf(const Tensor& x) { return equal(widened(x), -infinity); }
Tensor isfinite(const Tensor& x) { return abs(widened(x)) < infinity; }

Tensor isclose(const Tensor& a, const Tensor& b, double relative, double absolute) {
  const Tensor gap = abs(widened(a) - widened(b));
  return logical_or(equal(a, b),
                    logical_and(isfinite(gap), gap <= absolute + relative * abs(widened(b))));
}

Tensor nan_to_num(const Tensor& x, double nan, std::optional<double> positive,
                  std::optional<double> negative) {
  if (!is_float(x.dtype())) return x;
  const double most = x.dtype() == DType::f16    ? 65504
                      : x.dtype() == DType::bf16 ? 0x1.FEp127
                      : x.dtype() == DType::f32  ? FLT_MAX
                                                 : DBL_MAX;
  const Tensor y = where(equal(x, infinity), positive.value_or(most), where(isnan(x), nan, x));
  return where(equal(x, -infinity), negative.value_or(-most), y);
}

}  // namespace warploom
