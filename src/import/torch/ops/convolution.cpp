#include "import/torch/ops/windows.h"

#include "import/torch/operators.h"

namespace warploom::torch {
namespace {

Tensor convolved(const Call& c, bool is_transposed) {
  const Tensor weight = c.as_float(1), bias = c.as_float("bias");
  require(weight && weight.rank() >= 3, "needs a weight [out, in, kernel...]");
  const int spatial = weight.rank() - 2;
  const bool has_batch = c.self().rank() == weight.rank();
  Tensor x = has_batch ? c.as_float(0) : unsqueeze(c.as_float(0), 0);
  ConvOptions options = conv_options(c, spatial);
  for (int i = 0; i < spatial && c.text("padding") == "same"; ++i) {
    const std::int64_t total = options.dilation[i] * (weight.dim(2 + i) - 1);
    options.padding[i] = total / 2;
    x = pad(x, 2 + i, 0, total % 2);
  }
  const Tensor y = is_transposed ? conv_transpose(x, weight, bias, options,
                                                  c.integers("output_padding", spatial, 0))
                                 : conv(x, weight, bias, options);
  return has_batch ? y : squeeze(y, 0);
}

WindowOptions window_options(const Call& c) {
  return {.stride = c.integers("stride", 2),
          .padding = c.integers("padding", 2),
          .dilation = c.integers("dilation", 2)};
}

Tensor to_columns(const Call& c) {
  const Tensor x = c.self();
  const Tensor y =
      im2col(x.rank() == 4 ? x : unsqueeze(x, 0), c.integers("kernel_size", 2), window_options(c));
  return x.rank() == 4 ? y : squeeze(y, 0);
}

Tensor from_columns(const Call& c) {
  const Tensor x = c.self();
  const Tensor y = col2im(x.rank() == 3 ? x : unsqueeze(x, 0), c.sizes("output_size"),
                          c.integers("kernel_size", 2), window_options(c));
  return x.rank() == 3 ? y : squeeze(y, 0);
}

}  // namespace

ConvOptions conv_options(const Call& c, int spatial) {
  return {c.integers("stride", spatial, 1), c.integers("padding", spatial, 0),
          c.integers("dilation", spatial, 1), c.integer("groups", 1)};
}

Operators convolution_operators() {
  return {
      {"conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding",
       [](const Call& c) { return convolved(c, false); }},
      {"conv_transpose1d conv_transpose2d.input conv_transpose3d.input",
       [](const Call& c) { return convolved(c, true); }},
      {"convolution _convolution",
       [](const Call& c) { return convolved(c, c.flag("transposed")); }},
      {"im2col", to_columns},
      {"col2im", from_columns},
  };
}

}  // namespace warploom::torch
