#pragma once

// Products of matrices that are chosen, or partly hidden, at run time.

#include <cstdint>

#include "warploom/ops.h"

namespace warploom {

/// matmul(a[a_indices], b[b_indices]), where the indices count through all leading axes of their
/// operand, and broadcast against each other. Without its indices, an operand is taken as it is.
Tensor gather_matmul(const Tensor& a, const Tensor& b, const Tensor& a_indices,
                     const Tensor& b_indices);

/// x [..., m, in] by those of the weights [count, out, in] that `indices` [...] choose, as for a
/// mixture of experts. Quantised weights stay packed, and rows that choose alike share a pass.
Tensor gather_linear(const Tensor& x, const Tensor& weights, const Tensor& indices);

/// Each is absent, or has a boolean or a factor for each square block of its matrices.
struct BlockMasks {
  Tensor result, a, b;
};

/// Hidden blocks count as zeros, whatever they hold.
Tensor block_masked_matmul(const Tensor& a, const Tensor& b, std::int64_t block,
                           const BlockMasks& masks);

/// a [m, k] by b [k, n], summed only from begin to end of k, for each of the segments [..., 2].
/// The result is [..., m, n].
Tensor segmented_matmul(const Tensor& a, const Tensor& b, const Tensor& segments);

}  // namespace warploom
