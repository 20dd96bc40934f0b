#pragma once

// From the small masks that a network makes to bits at the size of the image.

#include "warploom/ops.h"

namespace warploom::sam {

/// Stretches values [n, rows, columns] to the input "size", floats [2] that hold a width and a
/// height. The output "bits" has those of `values > threshold` as BinaryMask takes them: u8[n,
/// "columns", "column_bytes"], for a canvas that is at least as large, so that images of many sizes
/// share a context.
Graph threshold_on_canvas(const Tensor& values, double threshold);

}  // namespace warploom::sam
