#include "warploom/ops/activations.h"

#include "ops/helpers.h"
#include "warploom/ops/math.h"
#include "warploom/ops/reductions.h"
#include "warploom/ops/shapes.h"

namespace warploom {

using ir::widened;
using ops::rounded_like;

Tensor relu6(const Tensor& x) { return clip(x, 0, 6); }
Tensor relu_squared(const Tensor& x) { return square(relu(x)); }
Tensor heaviside(const Tensor& x, double threshold) { return cast(x > threshold, x.dtype()); }
Tensor quick_gelu(const Tensor& x, double alpha) { return x * sigmoid(x * alpha); }
Tensor leaky_relu(const Tensor& x, const Operand& slope) { return where(x < 0, x * slope, x); }
Tensor elu(const Tensor& x, double alpha) { return where(x < 0, alpha * expm1(x), x); }
Tensor celu(const Tensor& x, double alpha) { return where(x < 0, alpha * expm1(x / alpha), x); }

Tensor selu(const Tensor& x) {
  return rounded_like(1.0507009873554805 * elu(widened(x), 1.6732632423543772), x);
}

Tensor softplus(const Tensor& x) {
  const Tensor v = widened(x);
  return rounded_like(relu(v) + log1p(exp(-abs(v))), x);
}

Tensor softsign(const Tensor& x) { return rounded_like(x / (1 + abs(widened(x))), x); }
Tensor log_sigmoid(const Tensor& x) { return -softplus(-x); }
Tensor mish(const Tensor& x) { return rounded_like(x * tanh(softplus(widened(x))), x); }

Tensor hard_sigmoid(const Tensor& x, double slope, double offset) {
  return clip(x * slope + offset, 0, 1);
}

Tensor hard_swish(const Tensor& x) { return x * hard_sigmoid(x); }
Tensor hard_shrink(const Tensor& x, double limit) { return where(abs(x) <= limit, 0, x); }
Tensor soft_shrink(const Tensor& x, double limit) { return x - clip(x, -limit, limit); }

Tensor glu(const Tensor& x, int axis) {
  const std::vector<Tensor> halves = chunk(x, 2, axis);
  return halves[0] * sigmoid(halves[1]);
}

Tensor log_softmax(const Tensor& x, int axis) {
  const Tensor shifted = widened(x) - max(x, {axis}, true);
  return rounded_like(shifted - logsumexp(shifted, {axis}, true), x);
}

Tensor softmin(const Tensor& x, int axis) { return softmax(-x, axis); }

}  // namespace warploom
