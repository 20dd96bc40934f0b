#pragma once

// Windows over x [batch, channels, spatial...], with any number of spatial axes.

#include "warploom/ops.h"

namespace warploom {

/// Each list has one entry for each spatial axis, or is empty for the default.
struct WindowOptions {
  Shape stride;        ///< By default the window's size, and for im2col and col2im, 1.
  Dims padding;        ///< Before each axis.
  Dims padding_after;  ///< By default the same.
  Shape dilation;

  /// Keeps a last window that reaches past the padding, unless it starts past the input.
  bool ceil_mode = false;
};

Tensor max_pool(const Tensor& x, const Shape& window, const WindowOptions& options = {});
/// Where each of max_pool's results is: its i64 row-major position among the spatial axes.
Tensor max_pool_indices(const Tensor& x, const Shape& window, const WindowOptions& options = {});
/// Puts each element of x at its position among spatial axes of these sizes, with zeros between.
Tensor max_unpool(const Tensor& x, const Tensor& indices, const Dims& sizes);

Tensor average_pool(const Tensor& x, const Shape& window, const WindowOptions& options = {},
                    bool count_padding = true);
/// (sum |x|^p)^(1 / p)
Tensor lp_pool(const Tensor& x, double p, const Shape& window, const WindowOptions& options = {});

/// With PyTorch's windows for spatial axes of these sizes. Sizes of 1 give global pooling.
Tensor adaptive_average_pool(const Tensor& x, const Dims& sizes);
Tensor adaptive_max_pool(const Tensor& x, const Dims& sizes);

/// Each window as a column: [batch, channels * window elements, windows].
Tensor im2col(const Tensor& x, const Shape& window, const WindowOptions& options = {});
/// Its adjoint: adds the columns into spatial axes of these sizes.
Tensor col2im(const Tensor& columns, const Dims& sizes, const Shape& window,
              const WindowOptions& options = {});

}  // namespace warploom
