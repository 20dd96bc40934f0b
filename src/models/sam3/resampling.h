#pragma once

// Bilinear sampling at places that are known only at run time.

#include "warploom/ops.h"

namespace warploom::sam3 {

/// torchvision's roi_align, not aligned and with adaptive sampling. From a grid
/// [batch, rows, columns, channels] and boxes [batch, n, 4], whose corners are shares of its sides
/// and no further apart than those, gives maps [batch * n, channels, bins, bins].
Tensor roi_align(const Tensor& grid, const Tensor& corners, std::int64_t bins);

}  // namespace warploom::sam3
