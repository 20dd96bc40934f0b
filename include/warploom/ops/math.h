#pragma once

// Elementwise functions. Those of several steps work in f32 or f64, and round once.

#include <optional>

#include "warploom/ops.h"

namespace warploom {

/// -1, 0 or 1; NaN stays.
Tensor sign(const Tensor& x);
Tensor square(const Tensor& x);
Tensor reciprocal(const Tensor& x);
Tensor clip(const Tensor& x, const Operand& low, const Operand& high);
/// Rounds towards zero.
Tensor trunc(const Tensor& x);
/// As Python's % and //: the remainder has the sign of `b`, and the quotient rounds down.
Tensor remainder(const Operand& a, const Operand& b);
Tensor floor_divide(const Operand& a, const Operand& b);
/// Exact, and wrapping, where pow would give f32.
Tensor integer_power(const Tensor& base, const Tensor& exponent);

Tensor expm1(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor log2(const Tensor& x);
Tensor log10(const Tensor& x);
/// log(exp(a) + exp(b)), without overflow.
Tensor logaddexp(const Tensor& a, const Tensor& b);
/// sqrt(a^2 + b^2), likewise.
Tensor hypot(const Tensor& a, const Tensor& b);
Tensor erfinv(const Tensor& x);

Tensor tan(const Tensor& x);
Tensor asin(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor atan(const Tensor& x);
Tensor atan2(const Tensor& y, const Tensor& x);
Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor asinh(const Tensor& x);
Tensor acosh(const Tensor& x);
Tensor atanh(const Tensor& x);
Tensor degrees(const Tensor& radians);
Tensor radians(const Tensor& degrees);

Tensor logical_xor(const Tensor& a, const Tensor& b);
Tensor isnan(const Tensor& x);
Tensor isinf(const Tensor& x);
Tensor isposinf(const Tensor& x);
Tensor isneginf(const Tensor& x);
Tensor isfinite(const Tensor& x);
/// |a - b| <= absolute + relative |b|, or the same infinity.
Tensor isclose(const Tensor& a, const Tensor& b, double relative = 1e-5, double absolute = 1e-8);
/// By default, infinities become the type's largest finite values.
Tensor nan_to_num(const Tensor& x, double nan = 0, std::optional<double> positive = {},
                  std::optional<double> negative = {});

}  // namespace warploom
