#include "import/torch/operators.h"

namespace warploom::torch {
namespace {

Tensor scaled_elu(const Call& c) {
  const Tensor x = c.operand(0);
  const double scale = c.real("scale", 1);
  return where(x > 0, x * scale,
               expm1(x * c.real("input_scale", 1)) * (c.real("alpha", 1) * scale));
}

Tensor scaled_softplus(const Call& c) {
  const double beta = c.real("beta", 1);
  const Tensor x = c.operand(0), scaled = beta == 1 ? x : x * beta;
  return where(scaled > c.real("threshold", 20), x,
               beta == 1 ? softplus(x) : softplus(scaled) / beta);
}

Tensor parametric_relu(const Call& c) {
  const Tensor x = c.operand(0), slopes = c.operand(1);
  return leaky_relu(x, x.rank() < 2 ? reshape(slopes, {}) : per_channel(slopes, x.rank()));
}

Tensor scores_of(const Call& c) { return cast(c.vector(), c.dtype()); }

/// A row that is all -inf gives zeros.
Tensor safe_softmax(const Call& c) {
  const Tensor x = scores_of(c);
  return where(equal(max(x, {c.axis(1)}, true), -infinity), 0, softmax(x, c.axis(1)));
}

}  // namespace

Operators activation_operators() {
  return {
      {"relu", relu},
      {"relu6", relu6},
      {"hardtanh",
       [](const Call& c) {
         return clip(c.operand(0), c.operand("min_val", -1), c.operand("max_val", 1));
       }},
      {"leaky_relu",
       [](const Call& c) { return leaky_relu(c.operand(0), c.operand("negative_slope", 0.01)); }},
      {"prelu", parametric_relu},
      {"_prelu_kernel",
       [](const Tensor& x, const Tensor& slopes) { return leaky_relu(x, slopes); }},
      {"threshold",
       [](const Call& c) {
         return where(c.operand(0) <= c.operand(1), c.operand(2), c.operand(0));
       }},
      {"elu", scaled_elu},
      {"celu", [](const Call& c) { return celu(c.operand(0), c.real("alpha", 1)); }},
      {"selu", selu},
      {"gelu",
       [](const Call& c) {
         return (c.text("approximate") == "tanh" ? gelu_tanh : gelu)(c.operand(0));
       }},
      {"sigmoid special_expit", sigmoid},
      {"silu", silu},
      {"mish", mish},
      {"softplus", scaled_softplus},
      {"log_sigmoid log_sigmoid_forward", log_sigmoid},
      {"hardsigmoid", [](const Tensor& x) { return hard_sigmoid(x); }},
      {"hardswish", hard_swish},
      {"hardshrink", [](const Call& c) { return hard_shrink(c.operand(0), c.real("lambd", 0.5)); }},
      {"softshrink", [](const Call& c) { return soft_shrink(c.operand(0), c.real("lambd", 0.5)); }},
      {"glu", [](const Call& c) { return glu(c.operand(0), c.axis("dim", -1)); }},
      {"softmax.int _softmax", [](const Call& c) { return softmax(scores_of(c), c.axis(1)); }},
      {"_safe_softmax", safe_softmax},
      {"log_softmax.int _log_softmax",
       [](const Call& c) { return log_softmax(scores_of(c), c.axis(1)); }},
  };
}

}  // namespace warploom::torch
