#pragma once

// Bilinear sampling at places that are known only at run time.

#include "warploom/ops.h"

namespace warploom::sam3 {

/// torchvision's roi_align, not aligned and with adaptive sampling. From a grid
/// [batch, rows, columns, channels] and boxes [batch, n, 4], whose corners are shares of its sides
/// and no further apart than those, gives maps [batch * n, channels, bins, bins].
Tensor roi_align(const Tensor& grid, const Tensor& corners, std::int64_t bins);

/// Stretches values [n, rows, columns] to `size`, floats [2] that hold a width and a height, and
/// gives the bits of `values > threshold` as BinaryMask takes them: u8[n, columns, column_bytes]
/// for a canvas that is at least as large, so that images of many sizes share a context.
Tensor threshold_on_canvas(const Tensor& values, double threshold, const Tensor& size,
                           const Dim& columns, const Dim& column_bytes);

}  // namespace warploom::sam3
