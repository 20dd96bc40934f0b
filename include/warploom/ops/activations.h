#pragma once

// Activations beyond those of warploom/ops.h. The definitions and defaults are PyTorch's.

#include "warploom/ops.h"

namespace warploom {

Tensor relu6(const Tensor& x);
Tensor relu_squared(const Tensor& x);
/// 1 above `threshold`, and else 0.
Tensor heaviside(const Tensor& x, double threshold = 0);
/// x * sigmoid(alpha x), which by default is close to GELU.
Tensor quick_gelu(const Tensor& x, double alpha = 1.702);
/// With a tensor for `slope`, this is PReLU.
Tensor leaky_relu(const Tensor& x, const Operand& slope = 0.01);
Tensor elu(const Tensor& x, double alpha = 1);
Tensor celu(const Tensor& x, double alpha = 1);
Tensor selu(const Tensor& x);
Tensor softplus(const Tensor& x);
Tensor softsign(const Tensor& x);
Tensor log_sigmoid(const Tensor& x);
Tensor mish(const Tensor& x);
Tensor hard_sigmoid(const Tensor& x, double slope = 1.0 / 6, double offset = 0.5);
Tensor hard_swish(const Tensor& x);
/// Zero within `limit` of zero. Other values stay, or move towards zero by `limit`.
Tensor hard_shrink(const Tensor& x, double limit = 0.5);
Tensor soft_shrink(const Tensor& x, double limit = 0.5);
/// The first half of an axis, times the sigmoid of the second.
Tensor glu(const Tensor& x, int axis = -1);
Tensor log_softmax(const Tensor& x, int axis = -1);
Tensor softmin(const Tensor& x, int axis = -1);

}  // namespace warploom
