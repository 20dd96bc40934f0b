#pragma once

// The matmuls at which a kernel of our own beats a library's on any card.

#include "compile/kernel.h"

namespace warploom::cuda {

/// Whether the rows overlap in memory, as a convolution's windows do, so that a copy would be
/// larger.
inline bool overlaps_itself(const compile::View& view) {
  const compile::Layout& layout = view.layout;
  return layout.flattened().size() > layout.highest_offset() - layout.lowest_offset() + 1;
}

/// So short a k is not worth splitting, and a fused epilogue then saves more than the tiles waste.
inline bool is_shallow(const compile::MatmulKernel& matmul) {
  constexpr std::int64_t max_k = 512, min_rows = 48;
  return matmul.k() <= max_k && (matmul.lhs.dim(1).varies() || matmul.m() >= min_rows);
}

}  // namespace warploom::cuda
