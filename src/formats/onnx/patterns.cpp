#include "formats/onnx/patterns.h"

// The parts of a pattern have been translated already. Nothing reads them once it is recognised,
// and so they are not part of the graph.

#include <cmath>
#include <numbers>

#include "formats/onnx/operators.h"

namespace warploom::onnx {
namespace {

using ir::input_of;
using ir::same;

/// The node that made `x`, if it is an `op` on tensors with elements.
const Call* made_by(const Value& x, std::string_view op) {
  if (x.source == nullptr || x.source->node.op != op) return nullptr;
  return std::ranges::none_of(x.source->inputs, &Value::is_empty) ? x.source : nullptr;
}

/// Exporters round their constants, some to five digits.
bool is_near(std::optional<double> number, double wanted) {
  return number && std::abs(*number - wanted) <= 1e-5 * std::abs(wanted);
}

/// The first result that `match` gives for the two operands, in either order.
template <typename Match>
auto either_way(const Call* call, const Match& match) {
  using Result = decltype(match(Value(), Value()));
  if (call == nullptr) return Result();
  Result result = match(call->value(0), call->value(1));
  return result ? result : match(call->value(1), call->value(0));
}

struct Scaled {
  const Value* base;
  double factor = 1;
};

/// `x` as a number times something else of its shape.
Scaled without_factors(const Value& x) {
  Scaled scaled{&x};
  const auto peel = [&](const Call* call, int kept) {
    if (call == nullptr || call->value(kept).shape() != x.shape()) return false;
    const std::optional<double> number = constant_number((*call)[1 - kept]);
    if (!number || !std::isnormal(*number)) return false;
    scaled = {&call->value(kept), scaled.factor * (call->node.op == "Div" ? 1 / *number : *number)};
    return true;
  };
  // Every product looks, so a long chain would take quadratic time.
  constexpr int most_factors = 4;
  for (int count = 0; count < most_factors; ++count) {
    const Call* product = made_by(*scaled.base, "Mul");
    if (!peel(product, 0) && !peel(product, 1) && !peel(made_by(*scaled.base, "Div"), 0)) break;
  }
  return scaled;
}

bool is_power(const Value& y, const Tensor& x, int exponent) {
  if (exponent == 1) return same(y.tensor, x);
  if (const Call* power = made_by(y, "Pow")) {
    return same((*power)[0], x) && constant_number((*power)[1]) == exponent;
  }
  return either_way(made_by(y, "Mul"), [&](const Value& a, const Value& b) {
    return same(a.tensor, x) && is_power(b, x, exponent - 1);
  });
}

// ---- Activations ----

/// The argument u of 1 + function(u).
const Value* inside_one_plus(const Value& y, std::string_view function) {
  return either_way(made_by(y, "Add"), [&](const Value& a, const Value& b) -> const Value* {
    const Call* call = made_by(a, function);
    return call != nullptr && constant_number(b.tensor) == 1 ? &call->value(0) : nullptr;
  });
}

/// x (1 + gate) / 2.
Tensor gelu_from(const Tensor& x, const Value& gate) {
  if (const Value* argument = inside_one_plus(gate, "Erf")) {
    const auto [base, factor] = without_factors(*argument);
    return same(base->tensor, x) && is_near(1 / factor, std::numbers::sqrt2) ? gelu(x) : Tensor();
  }
  const Value* argument = inside_one_plus(gate, "Tanh");
  if (argument == nullptr) return {};
  const Scaled cubic = without_factors(*argument);
  const bool fits = either_way(made_by(*cubic.base, "Add"), [&](const Value& a, const Value& b) {
    const auto [cube, factor] = without_factors(b);
    return same(a.tensor, x) && is_near(factor, 0.044715) && is_power(*cube, x, 3);
  });
  return fits && is_near(cubic.factor, std::sqrt(2 / std::numbers::pi)) ? gelu_tanh(x) : Tensor();
}

Tensor activation(const Call& call) {
  Value whole = call[0] * call[1];
  whole.source = &call;
  const Scaled outer = without_factors(whole);
  return either_way(made_by(*outer.base, "Mul"), [&](const Value& a, const Value& b) {
    const Call* gate = made_by(b, "Sigmoid");
    if (gate != nullptr && outer.factor == 1 && same((*gate)[0], a.tensor)) return silu(a.tensor);
    const Scaled x = without_factors(a), rest = without_factors(b);
    const bool halves = outer.factor * x.factor * rest.factor == 0.5;
    return halves ? gelu_from(x.base->tensor, *rest.base) : Tensor();
  });
}

/// log(sum(exp(x))), which as it is written loses its small terms.
Tensor logarithm(const Value& y) {
  const Call* total = made_by(y, "ReduceSum");
  const Call* terms = total != nullptr ? made_by(total->value(0), "Exp") : nullptr;
  if (terms == nullptr || (*terms)[0].rank() != y.rank()) return {};
  std::vector<int> axes;
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (y.shape()[axis] == 1) axes.push_back(axis);
  }
  return cast(log_sum_exp((*terms)[0], axes), y.type.dtype);
}

// ---- Norms ----

/// What `y` is the mean of, along the last axis.
const Value* averaged(const Value& y) {
  const Call* mean = made_by(y, "ReduceMean");
  if (mean == nullptr || y.rank() == 0 || !is_float(y.type.dtype)) return nullptr;
  return y.shape() == with_size(mean->value(0).shape(), -1, 1) ? &mean->value(0) : nullptr;
}

/// x / sqrt(mean(x^2) + epsilon), where x may have had its own mean taken off.
Tensor norm(const Value& x, const Value& divisor) {
  const Call* root = made_by(divisor, "Sqrt");
  if (root == nullptr) return {};
  return either_way(made_by(root->value(0), "Add"), [&](const Value& a, const Value& b) {
    const Value* squares = averaged(a);
    if (squares == nullptr || !is_power(*squares, x.tensor, 2)) return Tensor();
    const std::optional<double> epsilon = constant_number(b.tensor);
    if (!epsilon || !(*epsilon >= 0)) return Tensor();
    const Call* centred = made_by(x, "Sub");
    const Value* source = centred != nullptr ? averaged(centred->value(1)) : nullptr;
    return source != nullptr && same(source->tensor, (*centred)[0])
               ? layer_norm(source->tensor, {}, {}, *epsilon)
               : rms_norm(x.tensor, {}, *epsilon);
  });
}

Tensor norm_by_reciprocal(const Value& x, const Value& factor) {
  if (const Call* inverse = made_by(factor, "Reciprocal")) return norm(x, inverse->value(0));
  const Call* quotient = made_by(factor, "Div");
  if (quotient == nullptr || constant_number((*quotient)[0]) != 1) return {};
  return norm(x, quotient->value(1));
}

/// `y`, which is one of `ops`, with `parameter` as its input `slot`. That and later ones are free.
Tensor with_parameter(const Value& y, const Value& parameter, std::size_t slot,
                      std::initializer_list<std::string_view> ops) {
  if (y.is_shared || std::ranges::count(ops, y.tensor.node().op->name()) == 0) return {};
  std::vector<Tensor> inputs = y.tensor.node().inputs;
  if (inputs[slot] || inputs[2] || parameter.shape() != Shape{y.shape().back()}) return {};
  inputs[slot] = parameter.tensor;
  return ir::with_inputs(y.tensor, inputs);
}

Tensor with_gain(const Value& y, const Value& gain) {
  return with_parameter(y, gain, 1, {"layer_norm", "rms_norm"});
}

Tensor with_bias(const Value& y, const Value& bias) {
  return with_parameter(y, bias, 2, {"layer_norm", "linear"});
}

/// The batch norm scales the filters, which is work on weights and so done once.
Tensor convolution_with_norm(const Call& call) {
  if (call.flag("training_mode") || call.value(0).is_shared || call[0].node().op->name() != "conv")
    return {};
  const Tensor &weight = input_of(call[0], 1), &bias = input_of(call[0], 2);
  const Tensor scale = call[1] * rsqrt(cast(call[4], DType::f32) + call.number("epsilon", 1e-5));
  const Tensor shift = (bias ? bias - call[3] : -call[3]) * scale + call[2];
  const Tensor filters = cast(weight * along(scale, 0, weight.rank()), weight.dtype());
  return ir::with_inputs(call[0], {input_of(call[0]), filters, shift});
}

// ---- Attention ----

/// scale * (queries by keys) + bias.
struct Scores {
  const Call* product = nullptr;
  double scale = 1;
  Tensor bias;

  explicit operator bool() const { return product != nullptr; }
};

/// A score that is replaced by a huge negative number may as well have it added.
Scores hidden_by_where(const Call& select, const Scores& scores, int kept) {
  const std::optional<double> fill = constant_number(select[3 - kept]);
  if (!scores || !fill || !(*fill <= -1e30)) return {};
  const Operand shown = scores.bias ? Operand(scores.bias) : Operand(0);
  return {scores.product, scores.scale,
          kept == 1 ? where(select[0], shown, *fill) : where(select[0], *fill, shown)};
}

Scores scores_of(const Value& x, int masks) {
  const Scaled scaled = without_factors(x);
  if (const Call* product = made_by(*scaled.base, "MatMul")) return {product, scaled.factor};
  if (masks == 0) return {};
  const auto inner = [&](const Value& part) {
    return part.shape() == x.shape() ? scores_of(part, masks - 1) : Scores();
  };
  if (const Call* select = made_by(x, "Where")) {
    const int kept = select->value(1).shape() == x.shape() ? 1 : 2;
    return hidden_by_where(*select, inner(select->value(kept)), kept);
  }
  return either_way(made_by(x, "Add"), [&](const Value& a, const Value& b) {
    Scores scores = inner(a);
    if (scores) scores.bias = scores.bias ? scores.bias + b.tensor : b.tensor;
    return scores;
  });
}

/// Exporters replace the NaNs of a row that sees no key by zeros, with one of these.
const Call* zeroing(const Value& weights) {
  const Call* select = made_by(weights, "Where");
  if (select == nullptr || constant_number((*select)[1]) != 0 ||
      select->value(2).shape() != weights.shape()) {
    return nullptr;
  }
  const Call* test = made_by(select->value(0), "IsNaN");
  if (test != nullptr) return same((*test)[0], (*select)[2]) ? select : nullptr;
  return (*select)[0].rank() > 0 && (*select)[0].size(-1) == 1 ? select : nullptr;
}

Tensor attention_from(const Call& call) {
  const Call* guard = zeroing(call.value(0));
  const Call* weights = made_by(guard != nullptr ? guard->value(2) : call.value(0), "Softmax");
  const int rank = call[0].rank();
  if (weights == nullptr || call.value(0).is_shared || rank < 3 || rank > 4 ||
      (*weights)[0].rank() != rank || weights->axis(rank, call.opset < 13 ? 1 : -1) != rank - 1) {
    return {};
  }
  const Scores scores = scores_of(weights->value(0), 3);
  if (!scores) return {};
  const Scaled q = without_factors(scores.product->value(0));
  const Scaled k = without_factors(scores.product->value(1));
  const double scale = scores.scale * q.factor * k.factor;
  for (const Value* operand : {q.base, k.base, &call.value(1)}) {
    if (operand->rank() != rank ||
        sub_shape(operand->shape(), 0, -2) != sub_shape(call[0].shape(), 0, -2)) {
      return {};
    }
  }
  if (scale <= 0) return {};
  const auto heads = [&](const Tensor& x) { return rank == 3 ? unsqueeze(x, 0) : x; };
  Tensor y = attention(heads(q.base->tensor), heads(swap_axes(k.base->tensor, -1, -2)),
                       heads(call[1]), {.scale = scale, .bias = scores.bias});
  y = reshape(y, with_size(call[0].shape(), -1, y.size(-1)));
  // Attention makes no such NaNs, so a test for them has nothing to do.
  return guard != nullptr && made_by(guard->value(0), "IsNaN") == nullptr ? where((*guard)[0], 0, y)
                                                                          : y;
}

}  // namespace

Tensor recognise(const Call& call) {
  // Doubles have no fast kernels to reach, and a pattern's constants match only to five digits.
  if (!call.has(0) || !is_float(call[0].dtype()) || call[0].dtype() == DType::f64) return {};
  const std::string& op = call.node.op;
  if (op == "Log") return logarithm(call.value(0));
  if (op == "Add") return either_way(&call, with_bias);
  if (op == "Div") return norm(call.value(0), call.value(1));
  if (op == "MatMul") return attention_from(call);
  if (op == "BatchNormalization") return convolution_with_norm(call);
  if (op != "Mul") return {};
  if (Tensor y = either_way(&call, with_gain)) return y;
  if (Tensor y = either_way(&call, norm_by_reciprocal)) return y;
  return activation(call);
}

}  // namespace warploom::onnx
