#pragma once

// The gradients of layers, from that of their result. Operands are f32 or f64.

#include <functional>
#include <vector>

#include "warploom/ops.h"

namespace warploom::ops {

struct Gradients {
  Tensor input, weight, bias;
};

/// Of `conv`, or of `conv_transpose`.
Gradients conv_gradients(const Tensor& gradient, const Tensor& x, const Tensor& weight,
                         const ConvOptions& options, bool is_transposed);

/// Of (x - centre) * scale * gain + bias, whose statistics were taken along `axes`, and whose gain
/// and bias are shared along `shared_axes`.
Gradients norm_gradients(const Tensor& gradient, const Tensor& x, const Tensor& centre,
                         const Tensor& scale, const Tensor& gain, const std::vector<int>& axes,
                         const std::vector<int>& shared_axes);

/// Of a linear pooling of the last `spatial` axes of a tensor of these sizes. `pool` does to
/// [1, channels, size] what the pooling does along one of those axes.
Tensor pooling_gradient(const Tensor& gradient, const Dims& dims, int spatial,
                        const std::function<Tensor(const Tensor&, int axis)>& pool);

/// Where the gradient of adaptive_max_pool goes: positions as max_pool_indices gives them.
Tensor adaptive_max_pool_indices(const Tensor& x, const Dims& sizes);

}  // namespace warploom::ops
