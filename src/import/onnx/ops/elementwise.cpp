#include <cmath>
#include <numbers>

#include "import/onnx/operators.h"
#include "ir/primitives.h"
#include "warploom/bitwise.h"
#include "warploom/ops/activations.h"
#include "warploom/ops/math.h"

namespace warploom::onnx {
namespace {

template <Tensor (*function)(const Tensor&)>
Tensor unary(const Call& call) {
  return function(call[0]);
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

Tensor power(const Call& call) {
  const Tensor &x = call[0], &exponent = call[1];
  if (is_integer(x.dtype()) && is_integer(exponent.dtype())) return integer_power(x, exponent);
  const std::optional<double> number =
      exponent.rank() <= x.rank() ? constant_number(widened(exponent)) : std::nullopt;
  if (number == 2) return x * x;
  if (number == 3) return x * x * x;
  return cast(number == 0.5 ? sqrt(x) : pow(widened(x), exponent), x.dtype());
}

Tensor clip(const Call& call) {
  Tensor y = call[0];
  if (call.has(1)) y = maximum(y, call[1]);
  if (call.has("min")) y = maximum(y, call.number("min", 0));
  if (call.has(2)) y = minimum(y, call[2]);
  if (call.has("max")) y = minimum(y, call.number("max", 0));
  return y;
}

Tensor selu(const Call& call) {
  return call.number("gamma", 1.05070102214813) *
         elu(call[0], call.number("alpha", 1.67326319217682));
}

/// Before opset 7, a list of slopes was one for each channel.
Tensor prelu(const Call& call) {
  const Tensor& x = call[0];
  const bool by_channel = call.opset < 7 && call[1].rank() == 1 && x.rank() > 1;
  return leaky_relu(x, by_channel ? along(call[1], 1, x.rank()) : call[1]);
}

Tensor shrink(const Call& call) {
  const Tensor x = is_float(call[0].dtype()) ? call[0] : cast(call[0], DType::f64);
  const double bias = call.number("bias", 0), limit = call.number("lambd", 0.5);
  return cast(where(x < -limit, x + bias, where(x > limit, x - bias, 0)), call[0].dtype());
}

Tensor is_infinite(const Call& call) {
  const bool above = call.flag("detect_positive", true), below = call.flag("detect_negative", true);
  if (above) return below ? isinf(call[0]) : isposinf(call[0]);
  return below ? isneginf(call[0]) : full(call[0].dims(), 0, DType::boolean);
}

Tensor shift(const Call& call) {
  require(call.has("direction"), "needs a direction");
  const bool is_left = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return is_left ? shift_left(call[0], call[1]) : shift_right(call[0], call[1]);
}

/// To a type narrower than a byte, integers wrap. Floats are rounded, and give zero outside its
/// range, where ONNX's specification leaves the result open and its tests do not.
Tensor cast_node(const Call& call) {
  const DType dtype = call.dtype("to");
  const int spare = (8 - narrow_bits(call.integer("to"))) % 8;
  if (spare == 0) return cast(call[0], dtype);
  const bool rounds = is_float(call[0].dtype());
  const Tensor whole = rounds ? round(call[0]) : call[0];
  const Tensor wrapped = shift_right(shift_left(cast(whole, dtype), spare), spare);
  return rounds ? where(equal(wrapped, whole), wrapped, 0) : wrapped;
}

Tensor swish(const Call& call) {
  const double alpha = call.number("alpha", 1);
  return alpha == 1 ? silu(call[0]) : quick_gelu(call[0], alpha);
}

Tensor any_gelu(const Call& call) {
  return call.choice("approximate", {"none", "tanh"}) == "none" ? gelu(call[0])
                                                                : gelu_tanh(call[0]);
}

bool is_op(const Tensor& x, ir::ScalarOp op) {
  const auto* found = ir::op_of<ir::Elementwise>(x);
  return found != nullptr && found->op == op;
}

/// PyTorch exports atan2(y, x) as where(x < 0, where(y > 0, a + pi, a - pi), a), with a = atan(y /
/// x). At y = 0 that is a turn too low, or NaN. The first bin of a Fourier transform always lies
/// there.
Tensor where_node(const Call& call) {
  using enum ir::ScalarOp;
  using ir::input_of;
  const Tensor &is_left = call[0], &turned = call[1], &angle = call[2];
  const auto is_number = [](Tensor x, double value) {
    while (ir::op_of<ir::ViewOp>(x) != nullptr) x = Tensor(input_of(x));
    return std::abs(constant_number(x).value_or(value + 1) - value) < 1e-6;
  };
  const auto turns = [&](const Tensor& x, ir::ScalarOp op) {
    return is_op(x, op) && ir::same(input_of(x), angle) &&
           is_number(input_of(x, 1), std::numbers::pi);
  };
  if (is_op(is_left, less) && is_op(turned, select) && is_op(input_of(turned), less) &&
      turns(input_of(turned, 1), add) && turns(input_of(turned, 2), sub) &&
      is_number(input_of(is_left, 1), 0) && is_number(input_of(input_of(turned)), 0)) {
    const Tensor& y = input_of(input_of(turned), 1);
    return where(warploom::equal(y, 0),
                 where(is_left, std::numbers::pi, full({}, 0, angle.dtype())),
                 where(is_left, turned, angle));
  }
  return where(call[0], call[1], call[2]);
}

}  // namespace

Operators elementwise_operators() {
  using C = const Call&;
  // Without "axis", the broadcasting of the first opsets is a case of NumPy's.
  constexpr std::string_view old = "broadcast";
  return {
      {"Add", binary<operator+ >, old},
      {"Sub", [](C c) { return c[0] - c[1]; }, old},
      {"Mul", binary<operator*>, old},
      {"Div", binary<operator/ >, old},
      {"Mod", [](C c) { return c.flag("fmod") ? c[0] % c[1] : remainder(c[0], c[1]); }, "fmod"},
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
      {"Where", where_node},
      {"IsNaN", unary<isnan>},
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
      {"Expm1", unary<expm1>},
      {"Log1p", unary<log1p>},
      {"Erf", unary<erf>},
      {"Sin", unary<sin>},
      {"Cos", unary<cos>},
      {"Tan", unary<tan>},
      {"Asin", unary<asin>},
      {"Acos", unary<acos>},
      {"Atan", unary<atan>},
      {"Sinh", unary<sinh>},
      {"Cosh", unary<cosh>},
      {"Tanh", unary<tanh>},
      {"Asinh", unary<asinh>},
      {"Acosh", unary<acosh>},
      {"Atanh", unary<atanh>},

      {"Relu", unary<relu>},
      {"LeakyRelu", [](C c) { return leaky_relu(c[0], c.number("alpha", 0.01)); }, "alpha"},
      {"ThresholdedRelu", [](C c) { return where(c[0] > c.number("alpha", 1), c[0], 0); }, "alpha"},
      {"PRelu", prelu},
      {"Elu", [](C c) { return elu(c[0], c.number("alpha", 1)); }, "alpha"},
      {"Selu", selu, "alpha gamma"},
      {"Celu", [](C c) { return celu(c[0], c.number("alpha", 1)); }, "alpha"},
      {"Gelu", any_gelu, "approximate"},
      {"GeGLU", [](C c) { return any_gelu(c) * c[1]; }, "approximate"},
      {"SwiGLU", [](C c) { return swish(c) * c[1]; }, "alpha"},
      {"Sigmoid", unary<sigmoid>},
      {"Swish", swish, "alpha"},
      {"HardSigmoid",
       [](C c) { return hard_sigmoid(c[0], c.number("alpha", 0.2), c.number("beta", 0.5)); },
       "alpha beta"},
      {"HardSwish", unary<hard_swish>},
      {"Softplus", unary<softplus>},
      {"Softsign", unary<softsign>},
      {"Mish", unary<mish>},
      {"Shrink", shrink, "bias lambd"},
  };
}

}  // namespace warploom::onnx
