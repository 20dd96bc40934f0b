#include "import/torch/operators.h"
#include "import/torch/ops/windows.h"
#include "ops/gradients.h"

namespace warploom::torch {
namespace {

/// The digit in a name such as max_pool2d.
int spatial_axes(const Call& c) {
  const std::string& name = c.node().target;
  return name[name.find_first_of("123")] - '0';
}

/// Gives `op` the first argument with a batch axis, which it may lack.
Tensors batched(const Call& c, Tensors (*op)(const Call&, const Tensor&, int)) {
  const int spatial = spatial_axes(c);
  const Tensor x = c.converted(0);
  if (x.rank() == spatial + 2) return op(c, x, spatial);
  Tensors results = op(c, unsqueeze(x, 0), spatial);
  for (Tensor& y : results) y = squeeze(y, 0);
  return results;
}

template <Tensors (*op)(const Call&, const Tensor&, int)>
Tensors pool(const Call& c) {
  return batched(c, op);
}

Tensors largest(const Call& c, const Tensor& x, int spatial) {
  const Shape window = c.integers("kernel_size", spatial);
  Tensors results{max_pool(x, window, pool_options(c, spatial))};
  if (c.result_count() > 1)
    results.push_back(max_pool_indices(x, window, pool_options(c, spatial)));
  return results;
}

Tensors average(const Call& c, const Tensor& x, int spatial) {
  const Shape window = c.integers("kernel_size", spatial);
  WindowOptions options = pool_options(c, spatial);
  const Tensor y = average_pool(x, window, options, c.flag("count_include_pad", true));
  if (!c.has("divisor_override")) return {y};
  // With enough padding for every window, each has one size.
  for (int i = 0; i < spatial; ++i) {
    const Dim reach = (y.dim(2 + i) - 1) * options.stride[i] + window[i];
    options.padding_after.push_back(max(reach - options.padding[i] - x.dim(2 + i), 0));
  }
  options.ceil_mode = false;
  return {average_pool(widened(x), window, options) * element_count(window) /
          c.real("divisor_override")};
}

Dims output_sizes(const Call& c, int spatial) {
  const Dims sizes = c.sizes("output_size");
  return sizes.size() == 1 ? Dims(spatial, sizes[0]) : sizes;
}

Tensors adaptive_average(const Call& c, const Tensor& x, int spatial) {
  return {adaptive_average_pool(x, output_sizes(c, spatial))};
}

Tensors adaptive_largest(const Call& c, const Tensor& x, int spatial) {
  const Dims sizes = output_sizes(c, spatial);
  return {adaptive_max_pool(x, sizes), ops::adaptive_max_pool_indices(x, sizes)};
}

Tensors unpooled(const Call& c, const Tensor& x, int spatial) {
  return {max_unpool(x, reshape(c.tensor(1), x.dims()), output_sizes(c, spatial))};
}

}  // namespace

WindowOptions pool_options(const Call& c, int spatial) {
  return {.stride = c.integers(c.sizes("stride").empty() ? "kernel_size" : "stride", spatial),
          .padding = c.integers("padding", spatial, 0),
          .dilation = c.integers("dilation", spatial, 1),
          .ceil_mode = c.flag("ceil_mode")};
}

Operators pooling_operators() {
  return {
      {"max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices "
       "max_pool3d_with_indices",
       pool<largest>},
      {"avg_pool1d avg_pool2d avg_pool3d", pool<average>},
      {"adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d "
       "_adaptive_avg_pool3d",
       pool<adaptive_average>},
      {"adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d", pool<adaptive_largest>},
      {"max_unpool2d max_unpool3d", pool<unpooled>},
  };
}

}  // namespace warploom::torch
