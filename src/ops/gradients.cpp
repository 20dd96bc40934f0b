#include "ops/gradients.h"

#include "ops/helpers.h"
#include "warploom/ops/linalg.h"
#include "warploom/ops/math.h"
#include "warploom/ops/shapes.h"

namespace warploom::ops {
namespace {

Tensor cropped(Tensor x, const Dims& dims) {
  for (int axis = 2; axis < x.rank(); ++axis) x = slice(x, axis, 0, dims[axis]);
  return x;
}

/// A convolution in which the batch is what is summed, and strides and dilations change places.
Tensor weight_gradient(const Tensor& gradient, const Tensor& x, const Tensor& weight,
                       const ConvOptions& options) {
  const Tensor groups = unflatten(x, 1, {options.groups, weight.dim(1)});
  const Tensor y = conv(flatten(swap_axes(groups, 0, 2), 1, 2), swap_axes(gradient, 0, 1), {},
                        {options.dilation, options.padding, options.stride, options.groups});
  return cropped(swap_axes(y, 0, 1), weight.dims());
}

}  // namespace

Gradients conv_gradients(const Tensor& gradient, const Tensor& x, const Tensor& weight,
                         const ConvOptions& options, bool is_transposed) {
  check(x.rank() == weight.rank() && gradient.rank() == x.rank(), "conv_gradients",
        {gradient, x, weight}, "the ranks differ");
  const Tensor bias = sum(flatten(gradient, 2), {0, 2});
  if (is_transposed) {
    return {cropped(conv(gradient, weight, {}, options), x.dims()),
            weight_gradient(x, gradient, weight, options), bias};
  }
  // As much as any size could need, and what is too much is cut off.
  Shape spare = options.stride;
  for (std::int64_t& size : spare) --size;
  return {cropped(conv_transpose(gradient, weight, {}, options, spare), x.dims()),
          weight_gradient(gradient, x, weight, options), bias};
}

Gradients norm_gradients(const Tensor& gradient, const Tensor& x, const Tensor& centre,
                         const Tensor& scale, const Tensor& gain, const std::vector<int>& axes,
                         const std::vector<int>& shared_axes) {
  const Tensor normal = (x - centre) * scale, inner = gradient * gain;
  return {(inner - mean(inner, axes, true) - normal * mean(inner * normal, axes, true)) * scale,
          sum(gradient * normal, shared_axes), sum(gradient, shared_axes)};
}

// Pooling the identity gives the matrix [inputs, results] of each axis.
Tensor pooling_gradient(const Tensor& gradient, const Dims& dims, int spatial,
                        const std::function<Tensor(const Tensor&, int)>& pool) {
  check(std::ssize(dims) == gradient.rank() && spatial <= gradient.rank(), "pooling_gradient",
        {gradient}, "does not fit {}", to_string(dims));
  Tensor y = gradient;
  for (int i = 0; i < spatial; ++i) {
    const int axis = y.rank() - spatial + i;
    const Tensor weights =
        squeeze(pool(unsqueeze(eye(dims[axis], dims[axis], 0, y.dtype()), 0), i), 0);
    y = move_axis(linear(move_axis(y, axis, -1), weights), -1, axis);
  }
  return y;
}

// From the last axis to the first, so that of equal elements the first in row-major order wins.
Tensor adaptive_max_pool_indices(const Tensor& x, const Dims& sizes) {
  const Dims spatial = ir::sub_shape(x.dims(), 2, x.rank());
  Tensor values = x,
         positions = expand(reshape(arange(product(spatial), DType::i64), spatial), x.dims());
  for (int axis = x.rank() - 1; axis >= 2; --axis) {
    const Dim &size = x.dim(axis), &count = sizes[axis - 2];
    const Tensor i = unsqueeze(arange(count, DType::i64), 1);
    const Tensor last = ((i + 1) * size - 1) / count;
    const Tensor places = minimum(i * size / count + arange(size / count + 2, DType::i64), last);
    const Tensor best = argmax(gather(values, places, axis), axis + 1, true);
    for (Tensor* each : {&values, &positions})
      *each = squeeze(take_along(gather(*each, places, axis), best, axis + 1), axis + 1);
  }
  return positions;
}

}  // namespace warploom::ops
