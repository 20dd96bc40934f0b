// The backward ops of Core ATen.

#include "ops/gradients.h"

#include "import/torch/operators.h"
#include "import/torch/ops/windows.h"

namespace warploom::torch {
namespace {

/// The input's, the weight's and the bias's, as far as "output_mask" asks for them.
Tensors as_list(const Call& c, const ops::Gradients& all) {
  const Shape asked = c.integers("output_mask", 3);
  return {asked[0] != 0 ? all.input : Tensor(), asked[1] != 0 ? all.weight : Tensor(),
          asked[2] != 0 ? all.bias : Tensor()};
}

Tensors of_convolution(const Call& c) {
  const Tensor weight = widened(c.tensor(2));
  require(weight.rank() >= 3, "needs a weight [out, in, kernel...]");
  return as_list(c, ops::conv_gradients(widened(c.self()), widened(c.tensor(1)), weight,
                                        conv_options(c, weight.rank() - 2), c.flag("transposed")));
}

Tensor gain_of(const Call& c) {
  return c.has("weight") ? widened(c.tensor("weight")) : full({}, 1);
}

Tensors of_layer_norm(const Call& c) {
  const Tensor x = widened(c.tensor("input"));
  const auto count = static_cast<int>(c.sizes("normalized_shape").size());
  require(count <= x.rank(), "normalises more axes than there are");
  const std::vector<int> all = ir::identity_order(x.rank());
  return as_list(
      c, ops::norm_gradients(widened(c.self()), x, c.tensor("mean"), c.tensor("rstd"), gain_of(c),
                             {all.end() - count, all.end()}, {all.begin(), all.end() - count}));
}

Tensors of_group_norm(const Call& c) {
  const Dim groups = c.size("group");
  const Dims dims{c.size("N"), groups, c.size("C") / groups, c.size("HxW")};
  const auto statistic = [&](Key key) { return reshape(c.tensor(key), {dims[0], groups, 1, 1}); };
  const Tensor gain = c.has("weight") ? reshape(gain_of(c), {groups, dims[2], 1}) : gain_of(c);
  const ops::Gradients all = ops::norm_gradients(
      reshape(widened(c.self()), dims), reshape(widened(c.tensor("input")), dims),
      statistic("mean"), statistic("rstd"), gain, {2, 3}, {0, 3});
  return as_list(c, {reshape(all.input, c.self().dims()), flatten(all.weight), flatten(all.bias)});
}

Tensor of_average_pool(const Call& c) {
  const Shape window = c.integers("kernel_size", 2);
  const WindowOptions options = pool_options(c, 2);
  const Tensor y =
      ops::pooling_gradient(c.operand(0), c.tensor(1).dims(), 2, [&](const Tensor& x, int axis) {
        const Tensor weights = average_pool(x, {window[axis]},
                                            {.stride = {options.stride[axis]},
                                             .padding = {options.padding[axis]},
                                             .ceil_mode = options.ceil_mode},
                                            c.flag("count_include_pad", true));
        return c.has("divisor_override") ? sign(weights) : weights;
      });
  return y / c.real("divisor_override", 1);
}

Tensor of_adaptive_pool(const Call& c) {
  return ops::pooling_gradient(c.operand(0), c.tensor(1).dims(), 2, [&](const Tensor& x, int axis) {
    return adaptive_average_pool(x, {c.self().dim(axis - 2)});
  });
}

Tensor of_max_pool(const Call& c) {
  const Tensor x = c.tensor(1), zeros = full(flatten(x, -2).dims(), 0, c.dtype());
  return reshape(put_along(zeros, flatten(c.tensor("indices"), -2), flatten(c.self(), -2), -1,
                           {ScatterMode::add}),
                 x.dims());
}

Tensor of_embedding(const Call& c) {
  const Tensor indices = c.tensor(1);
  Tensor rows = where(unsqueeze(equal(indices, c.size("padding_idx")), -1), 0, c.operand(0));
  const auto added = [&](const Tensor& terms, const Dim& width) {
    return scatter(full({c.size("num_weights"), width}, 0, rows.dtype()), indices, terms, 0,
                   {ScatterMode::add});
  };
  if (c.flag("scale_grad_by_freq")) rows = rows / gather(added(full({}, 1), 1), indices);
  return added(rows, rows.dim(-1));
}

}  // namespace

Operators gradient_operators() {
  return {
      {"convolution_backward", of_convolution},
      {"native_layer_norm_backward", of_layer_norm},
      {"native_group_norm_backward", of_group_norm},
      {"avg_pool2d_backward", of_average_pool},
      {"_adaptive_avg_pool2d_backward", of_adaptive_pool},
      {"max_pool2d_with_indices_backward", of_max_pool},
      {"embedding_dense_backward", of_embedding},
  };
}

}  // namespace warploom::torch
