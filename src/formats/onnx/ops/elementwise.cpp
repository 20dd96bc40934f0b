#include <cmath>
#include <limits>
#include <numbers>

#include "formats/onnx/operators.h"
#include "warploom/bitwise.h"

namespace warploom::onnx {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

template <Tensor (*function)(const Tensor&)>
Tensor unary(const Call& call) {
  return function(call[0]);
}

/// For a formula of several steps, which a 16-bit float would round after each.
template <Tensor (*function)(const Tensor&)>
Tensor unrounded(const Call& call) {
  return cast(function(widened(call[0])), call[0].dtype());
}

template <Tensor (*function)(const Operand&, const Operand&)>
Tensor binary(const Call& call) {
  return function(call[0], call[1]);
}

template <Tensor (*function)(const Operand&, const Operand&)>
Tensor variadic(const Call& call) {
  Tensor y = call[0];
  for (std::size_t i = 1; i < call.inputs.size(); ++i) y = function(y, call[i]);
  return y;
}

Tensor with_sign_of(const Tensor& x, const Tensor& size) { return where(x < 0, -size, size); }

/// Through tanh, which is accurate near zero, where exp(x) - 1 is not.
Tensor expm1(const Tensor& x) { return tanh(x / 2) * (exp(x) + 1); }

Tensor softplus(const Tensor& x) { return relu(x) + log1p(exp(-abs(x))); }
Tensor mish(const Tensor& x) { return x * tanh(softplus(x)); }
Tensor softsign(const Tensor& x) { return x / (1 + abs(x)); }
Tensor tan(const Tensor& x) { return sin(x) / cos(x); }
Tensor cosh(const Tensor& x) { return exp(x - std::numbers::ln2) + exp(-x - std::numbers::ln2); }
Tensor sinh(const Tensor& x) { return tanh(x) * cosh(x); }

/// Two halvings bring the angle below pi / 16, where five terms of the series are enough for f32,
/// and eleven for f64.
Tensor atan(const Tensor& x) {
  Tensor t = minimum(abs(x), 1 / abs(x));
  for (int i = 0; i < 2; ++i) t = t / (1 + sqrt(1 + t * t));
  const Tensor s = t * t;
  Tensor series = full({}, 0, x.dtype());
  for (int power = x.dtype() == DType::f64 ? 21 : 9; power > 0; power -= 2) {
    series = 1.0 / power - s * series;
  }
  const Tensor angle = 4 * t * series;
  return with_sign_of(x, where(abs(x) > 1, std::numbers::pi / 2 - angle, angle));
}

Tensor asin(const Tensor& x) { return atan(x / sqrt((1 - x) * (1 + x))); }
Tensor acos(const Tensor& x) { return 2 * atan(sqrt((1 - x) / (1 + x))); }
Tensor atanh(const Tensor& x) { return (log1p(x) - log1p(-x)) / 2; }

/// Past this, x^2 + 1 is x^2, which may overflow.
constexpr double large = 1e9;

Tensor asinh(const Tensor& x) {
  const Tensor size = abs(x), near = log1p(size + x * x / (1 + sqrt(1 + x * x)));
  return with_sign_of(x, where(size > large, log(size) + std::numbers::ln2, near));
}

Tensor acosh(const Tensor& x) {
  return where(x > large, log(x) + std::numbers::ln2, log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)));
}

Tensor sign(const Tensor& x) {
  if (is_unsigned(x.dtype())) return minimum(x, 1);
  return where(x > 0, 1, where(x < 0, -1, x));
}

/// By squaring, since f32 holds only small powers exactly. Past 62, only parity can matter.
Tensor integer_power(Tensor base, const Tensor& exponent) {
  const Tensor size = abs(cast(exponent, DType::i64));
  Tensor bits = minimum(size, 62 + size % 2), y = full({}, 1, base.dtype());
  for (int bit = 0; bit < 6; ++bit, bits = bits / 2, base = base * base) {
    y = where(equal(bits % 2, 1), y * base, y);
  }
  return where(exponent < 0, 1 / y, y);
}

Tensor power(const Call& call) {
  const Tensor &x = call[0], &exponent = call[1];
  if (is_integer(x.dtype()) && is_integer(exponent.dtype())) return integer_power(x, exponent);
  const std::optional<double> number =
      exponent.rank() <= x.rank() ? constant_number(widened(exponent)) : std::nullopt;
  if (number == 2) return x * x;
  if (number == 3) return x * x * x;
  return cast(number == 0.5 ? sqrt(x) : pow(widened(x), exponent), x.dtype());
}

/// Unless fmod is set, the remainder has the sign of the divisor.
Tensor modulo(const Call& call) {
  Tensor rest = call[0] % call[1];
  if (call.flag("fmod")) return rest;
  const Tensor differs = logical_and(not_equal(rest, 0), not_equal(rest < 0, call[1] < 0));
  return where(differs, rest + call[1], rest);
}

Tensor clip(const Call& call) {
  Tensor y = call[0];
  if (call.has(1)) y = maximum(y, call[1]);
  if (call.has("min")) y = maximum(y, call.number("min", 0));
  if (call.has(2)) y = minimum(y, call[2]);
  if (call.has("max")) y = minimum(y, call.number("max", 0));
  return y;
}

Tensor hard_sigmoid(const Tensor& x, double slope, double offset) {
  return minimum(relu(x * slope + offset), 1);
}

Tensor elu(const Tensor& x, double alpha) { return where(x < 0, alpha * expm1(x), x); }

Tensor selu(const Call& call) {
  return call.number("gamma", 1.05070102214813) *
         elu(call[0], call.number("alpha", 1.67326319217682));
}

Tensor celu(const Call& call) {
  const double alpha = call.number("alpha", 1);
  return relu(call[0]) + minimum(alpha * expm1(call[0] / alpha), 0);
}

/// Before opset 7, a list of slopes was one for each channel.
Tensor prelu(const Call& call) {
  const Tensor& x = call[0];
  const bool by_channel = call.opset < 7 && call[1].rank() == 1 && x.rank() > 1;
  return where(x < 0, x * (by_channel ? along(call[1], 1, x.rank()) : call[1]), x);
}

Tensor shrink(const Call& call) {
  const Tensor x = is_float(call[0].dtype()) ? call[0] : cast(call[0], DType::f64);
  const double bias = call.number("bias", 0), limit = call.number("lambd", 0.5);
  return cast(where(x < -limit, x + bias, where(x > limit, x - bias, 0)), call[0].dtype());
}

Tensor is_infinite(const Call& call) {
  const auto test = [&](std::string_view name, double value) {
    return logical_and(equal(call[0], value),
                       full({}, call.flag(name, true) ? 1 : 0, DType::boolean));
  };
  return logical_or(test("detect_positive", infinity), test("detect_negative", -infinity));
}

Tensor shift(const Call& call) {
  require(call.has("direction"), "needs a direction");
  const bool is_left = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return is_left ? shift_left(call[0], call[1]) : shift_right(call[0], call[1]);
}

/// To a type narrower than a byte, integers wrap and floats are first rounded.
Tensor cast_node(const Call& call) {
  const DType dtype = call.dtype("to");
  const int spare = (8 - narrow_bits(call.integer("to"))) % 8;
  if (spare == 0) return cast(call[0], dtype);
  const Tensor whole = is_float(call[0].dtype()) ? round(call[0]) : call[0];
  return shift_right(shift_left(cast(whole, dtype), spare), spare);
}

Tensor swish(const Call& call) {
  const double alpha = call.number("alpha", 1);
  return alpha == 1 ? silu(call[0]) : call[0] * sigmoid(call[0] * alpha);
}

Tensor any_gelu(const Call& call) {
  return call.choice("approximate", {"none", "tanh"}) == "none" ? gelu(call[0])
                                                                : gelu_tanh(call[0]);
}

}  // namespace

// The quotient makes up for what 1 + x loses to rounding.
Tensor log1p(const Tensor& x) {
  const Tensor sum = 1 + x;
  return where(logical_or(equal(sum, 1), equal(sum, infinity)), x, log(sum) * (x / (sum - 1)));
}

Operators elementwise_operators() {
  using C = const Call&;
  // Without "axis", the broadcasting of the first opsets is a case of NumPy's.
  constexpr std::string_view old = "broadcast";
  return {
      {"Add", binary<operator+ >, old},
      {"Sub", [](C c) { return c[0] - c[1]; }, old},
      {"Mul", binary<operator*>, old},
      {"Div", binary<operator/ >, old},
      {"Mod", modulo, "fmod"},
      {"Pow", power, old},
      {"Min", variadic<minimum>},
      {"Max", variadic<maximum>},
      {"Sum", variadic<operator+ >},
      {"Mean", [](C c) { return variadic<operator+ >(c) / c.inputs.size(); }},
      {"Clip", clip, "min max"},

      {"Equal", binary<equal>, old},
      {"Less", [](C c) { return c[0] < c[1]; }, old},
      {"LessOrEqual", [](C c) { return c[0] <= c[1]; }},
      {"Greater", [](C c) { return c[0] > c[1]; }, old},
      {"GreaterOrEqual", [](C c) { return c[0] >= c[1]; }},
      {"And", [](C c) { return logical_and(c[0], c[1]); }, old},
      {"Or", [](C c) { return logical_or(c[0], c[1]); }, old},
      {"Xor", binary<not_equal>, old},
      {"Not", unary<logical_not>},
      {"Where", [](C c) { return where(c[0], c[1], c[2]); }},
      {"IsNaN", [](C c) { return not_equal(c[0], c[0]); }},
      {"IsInf", is_infinite, "detect_negative detect_positive"},
      // The other two attributes concern only 8-bit floats.
      {"Cast", cast_node, "to saturate round_mode"},

      {"BitwiseAnd", binary<operator&>},
      {"BitwiseOr", binary<operator| >},
      {"BitwiseXor", binary<operator^ >},
      {"BitwiseNot", unary<operator~ >},
      {"BitShift", shift, "direction"},

      {"Neg", [](C c) { return -c[0]; }},
      {"Abs", unary<abs>},
      {"Sign", unary<sign>},
      {"Floor", unary<floor>},
      {"Ceil", unary<ceil>},
      {"Round", unary<round>},
      {"Reciprocal", [](C c) { return 1 / c[0]; }},
      {"Sqrt", unary<sqrt>},
      {"Exp", unary<exp>},
      {"Log", unary<log>},
      {"Expm1", unrounded<expm1>},
      {"Log1p", unrounded<log1p>},
      {"Erf", unary<erf>},
      {"Sin", unary<sin>},
      {"Cos", unary<cos>},
      {"Tan", unrounded<tan>},
      {"Asin", unrounded<asin>},
      {"Acos", unrounded<acos>},
      {"Atan", unrounded<atan>},
      {"Sinh", unrounded<sinh>},
      {"Cosh", unrounded<cosh>},
      {"Tanh", unary<tanh>},
      {"Asinh", unrounded<asinh>},
      {"Acosh", unrounded<acosh>},
      {"Atanh", unrounded<atanh>},

      {"Relu", unary<relu>},
      {"LeakyRelu", [](C c) { return where(c[0] < 0, c[0] * c.number("alpha", 0.01), c[0]); },
       "alpha"},
      {"ThresholdedRelu", [](C c) { return where(c[0] > c.number("alpha", 1), c[0], 0); }, "alpha"},
      {"PRelu", prelu},
      {"Elu", [](C c) { return elu(c[0], c.number("alpha", 1)); }, "alpha"},
      {"Selu", selu, "alpha gamma"},
      {"Celu", celu, "alpha"},
      {"Gelu", any_gelu, "approximate"},
      {"GeGLU", [](C c) { return any_gelu(c) * c[1]; }, "approximate"},
      {"SwiGLU", [](C c) { return swish(c) * c[1]; }, "alpha"},
      {"Sigmoid", unary<sigmoid>},
      {"Swish", swish, "alpha"},
      {"HardSigmoid",
       [](C c) { return hard_sigmoid(c[0], c.number("alpha", 0.2), c.number("beta", 0.5)); },
       "alpha beta"},
      {"HardSwish", [](C c) { return c[0] * hard_sigmoid(c[0], 1.0 / 6, 0.5); }},
      {"Softplus", unrounded<softplus>},
      {"Softsign", unrounded<softsign>},
      {"Mish", unrounded<mish>},
      {"Shrink", shrink, "bias lambd"},
  };
}

}  // namespace warploom::onnx
