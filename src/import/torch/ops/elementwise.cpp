// Arithmetic, comparisons and logic.

#include <cmath>
#include <numbers>

#include "import/torch/operators.h"
#include "ops/special.h"

namespace warploom::torch {
namespace {

/// `x` times an optional factor, such as alpha.
Tensor scaled(const Tensor& x, const Call& c, Key factor) {
  return !c.has(factor) || c[factor].known() == 1 ? x : x * c.operand(factor);
}

Tensor divide(const Call& c) {
  const std::string mode = c.text("rounding_mode");
  const Tensor a = c.operand(0), b = c.operand(1);
  if (mode == "floor") return floor_divide(a, b);
  return mode == "trunc" && is_float(a.dtype()) ? trunc(a / b) : a / b;
}

Tensor power(const Call& c) {
  Tensor x = c.operand(0);
  const std::optional<double> exponent = c[1].known();
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (!is_float(x.dtype())) return integer_power(x, c.operand(1));
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return rsqrt(x);
  if (exponent == -1) return 1 / x;
  return pow(x, c.operand(1));
}

Tensor clamp(const Call& c) {
  const Tensor x = c.has("min") ? maximum(c.operand(0), c.operand("min")) : c.operand(0);
  return c.has("max") ? minimum(x, c.operand("max")) : x;
}

/// The two operands of a comparison, in the type in which they meet.
std::pair<Tensor, Tensor> compared(const Call& c) {
  DType dtype = common_type({c[0], c[1]});
  const auto in = [&](const Value& x) { return cast(x.as(dtype), working_type(dtype)); };
  // A number that a narrow integer cannot hold must not wrap round.
  if (is_integer(dtype) && size_of(dtype) < 4 && c[1].is_number()) dtype = DType::i32;
  return {in(c[0]), in(c[1])};
}

template <Tensor (*relation)(const Operand&, const Operand&)>
Tensor compare(const Call& c) {
  const auto [a, b] = compared(c);
  return relation(a, b);
}

template <Tensor (*op)(const Tensor&, const Tensor&)>
Tensor on_truths(const Call& c) {
  return op(c[0].as(DType::boolean), c[1].as(DType::boolean));
}

template <Tensor (*on_booleans)(const Tensor&, const Tensor&),
          Tensor (*on_bits)(const Operand&, const Operand&)>
Tensor bitwise(const Call& c) {
  return c.dtype() == DType::boolean ? on_truths<on_booleans>(c)
                                     : on_bits(c.operand(0), c.operand(1));
}

/// For a function that leaves integers as they are.
template <Tensor (*op)(const Tensor&)>
Tensor rounding(const Call& c) {
  return is_float(c.dtype()) ? op(c.operand(0)) : c.self();
}

/// For a question that is false of every integer.
template <Tensor (*op)(const Tensor&)>
Tensor of_floats(const Call& c) {
  return op(widened(c.self()));
}

Tensor round_to_decimals(const Call& c) {
  const double decimals = c.real("decimals"), unit = std::pow(10.0, std::abs(decimals));
  return decimals < 0 ? round(c.operand(0) / unit) * unit : round(c.operand(0) * unit) / unit;
}

Tensor without_nan(const Call& c) {
  if (!is_float(c.dtype())) return c.self();
  const auto given = [&](const char* name) {
    return c.has(name) ? std::optional(c.real(name)) : std::nullopt;
  };
  return nan_to_num(c.self(), c.real("nan", 0), given("posinf"), given("neginf"));
}

Tensor are_close(const Call& c) {
  const Tensor a = widened(c.tensor(0)), b = widened(c.tensor(1));
  const Tensor close = isclose(a, b, c.real("rtol", 1e-5), c.real("atol", 1e-8));
  return c.flag("equal_nan") ? logical_or(close, logical_and(isnan(a), isnan(b))) : close;
}

Tensor logit(const Call& c) {
  Tensor x = c.operand(0);
  if (const double eps = c.real("eps", -1); eps >= 0) x = where(x < eps, eps, minimum(x, 1 - eps));
  return log(x / (1 - x));
}

Tensor lerp(const Call& c) {
  const Tensor a = c.operand(0), b = c.operand(1), weight = c.operand(2);
  return where(abs(weight) < 0.5, a + weight * (b - a), b - (b - a) * (1 - weight));
}

Tensor fake_quantised(const Call& c) {
  const Tensor scale = c.operand("scale"), zero = c.operand("zero_point");
  const Tensor codes = round(c.operand(0) * (1 / scale)) + zero;
  return (clip(codes, c.real("quant_min"), c.real("quant_max")) - zero) * scale;
}

Tensor sign_bit(const Tensor& x) {
  return logical_or(x < 0, logical_and(equal(x, 0), 1.0 / x < 0));
}

Tensor is_in(const Call& c) {
  const auto [elements, tests] = compared(c);
  const Tensor found = any(equal(unsqueeze(elements, -1), flatten(tests)), {-1});
  return c.flag("invert") ? logical_not(found) : found;
}

}  // namespace

Operators elementwise_operators() {
  using std::numbers::pi;
  return {
      {"add.Tensor add.Scalar",
       [](const Call& c) { return c.operand(0) + scaled(c.operand(1), c, "alpha"); }},
      {"sub.Tensor sub.Scalar subtract.Tensor",
       [](const Call& c) { return c.operand(0) - scaled(c.operand(1), c, "alpha"); }},
      {"rsub.Tensor rsub.Scalar",
       [](const Call& c) { return c.operand(1) - scaled(c.operand(0), c, "alpha"); }},
      {"mul.Tensor mul.Scalar multiply.Tensor", (operator*)},
      {"div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode divide.Tensor true_divide.Tensor",
       divide},
      {"floor_divide floor_divide.Scalar floor_divide.Tensor", floor_divide},
      {"remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", remainder},
      {"fmod.Tensor fmod.Scalar", (operator%)},
      {"pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar pow.Tensor", power},
      {"maximum max.other clamp_min clamp_min.Tensor", maximum},
      {"minimum min.other clamp_max clamp_max.Tensor", minimum},
      {"fmax", [](const Tensor& a,
                  const Tensor& b) { return where(logical_or(a >= b, not_equal(b, b)), a, b); }},
      {"fmin", [](const Tensor& a,
                  const Tensor& b) { return where(logical_or(a <= b, not_equal(b, b)), a, b); }},
      {"clamp clamp.Tensor clip clip.Tensor", clamp},
      {"addcmul",
       [](const Call& c) {
         return c.operand(0) + scaled(c.operand(1), c, "value") * c.operand(2);
       }},
      {"addcdiv",
       [](const Call& c) {
         return c.operand(0) + scaled(c.operand(1), c, "value") / c.operand(2);
       }},
      {"lerp.Scalar lerp.Tensor", lerp},
      {"neg negative", [](const Tensor& x) { return -x; }},
      {"abs absolute", abs},
      {"sign sgn", [](const Tensor& x) { return cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()); }},
      {"copysign.Tensor copysign.Scalar",
       [](const Tensor& a, const Tensor& b) { return where(sign_bit(b), -abs(a), abs(a)); }},
      {"square", square},
      {"reciprocal", reciprocal},
      {"sqrt", sqrt},
      {"rsqrt", rsqrt},
      {"hypot", hypot},
      {"floor", rounding<floor>},
      {"ceil", rounding<ceil>},
      {"round", rounding<round>},
      {"fake_quantize_per_tensor_affine", fake_quantised},
      {"round.decimals", round_to_decimals},
      {"trunc fix", rounding<trunc>},
      {"frac", [](const Tensor& x) { return x - trunc(x); }},

      {"exp", exp},
      {"exp2", [](const Tensor& x) { return pow(2, x); }},
      {"expm1 special_expm1", expm1},
      {"log", log},
      {"log1p special_log1p", log1p},
      {"log2", log2},
      {"log10", log10},
      {"logaddexp", logaddexp},
      {"logit special_logit", logit},
      {"xlogy.Tensor", ops::xlogy},
      {"erf special_erf", erf},
      {"erfc special_erfc", ops::erfc},
      {"erfinv special_erfinv", erfinv},
      {"lgamma", ops::lgamma},
      {"sin", sin},
      {"cos", cos},
      {"tan", tan},
      {"sinc special_sinc",
       [](const Tensor& x) { return where(equal(x, 0), 1, sin(x * pi) / (x * pi)); }},
      {"asin arcsin", asin},
      {"acos arccos", acos},
      {"atan arctan", atan},
      {"atan2 atan2.out arctan2", atan2},
      {"sinh", sinh},
      {"cosh", cosh},
      {"tanh", tanh},
      {"asinh arcsinh", asinh},
      {"acosh arccosh", acosh},
      {"atanh arctanh", atanh},
      {"rad2deg", degrees},
      {"deg2rad", radians},

      {"eq.Tensor eq.Scalar", compare<equal>},
      {"ne.Tensor ne.Scalar not_equal.Tensor not_equal.Scalar", compare<not_equal>},
      {"lt.Tensor lt.Scalar less.Tensor less.Scalar", compare<(operator<)>},
      {"le.Tensor le.Scalar less_equal.Tensor less_equal.Scalar", compare<(operator<=)>},
      {"gt.Tensor gt.Scalar greater.Tensor greater.Scalar", compare<(operator>)>},
      {"ge.Tensor ge.Scalar greater_equal.Tensor greater_equal.Scalar", compare<(operator>=)>},
      {"isnan", of_floats<isnan>},
      {"isinf", of_floats<isinf>},
      {"isposinf", of_floats<isposinf>},
      {"isneginf", of_floats<isneginf>},
      {"isfinite", of_floats<isfinite>},
      {"signbit", of_floats<sign_bit>},
      {"isclose", are_close},
      {"isin.Tensor_Tensor isin.Tensor_Scalar isin.Scalar_Tensor", is_in},
      {"nan_to_num", without_nan},
      {"where.self where.ScalarSelf where.ScalarOther where.Scalar",
       [](const Call& c) {
         return where(c[0].as(DType::boolean), c.converted(1), c.converted(2));
       }},
      {"masked_fill.Scalar masked_fill.Tensor",
       [](const Call& c) { return where(c[1].as(DType::boolean), c.converted(2), c.self()); }},

      {"logical_not", [](const Call& c) { return logical_not(c[0].as(DType::boolean)); }},
      {"logical_and", on_truths<logical_and>},
      {"logical_or", on_truths<logical_or>},
      {"logical_xor", on_truths<logical_xor>},
      {"bitwise_not",
       [](const Call& c) {
         return c.dtype() == DType::boolean ? logical_not(c.self()) : ~c.self();
       }},
      {"bitwise_and.Tensor bitwise_and.Scalar __and__.Tensor __and__.Scalar",
       bitwise<logical_and, (operator&)>},
      {"bitwise_or.Tensor bitwise_or.Scalar __or__.Tensor __or__.Scalar",
       bitwise<logical_or, (operator|)>},
      {"bitwise_xor.Tensor bitwise_xor.Scalar __xor__.Tensor __xor__.Scalar",
       bitwise<logical_xor, (operator^)>},
      {"bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Tensor "
       "__lshift__.Scalar",
       shift_left},
      {"bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Tensor "
       "__rshift__.Scalar",
       shift_right},
  };
}

}  // namespace warploom::torch
