#pragma once

#include <array>

#include "backends/cuda/thunk.h"

namespace warploom::cuda {

/// Of any type that is not stored in blocks with scales.
inline int element_bytes(DType dtype) {
  return dtype == DType::fp8 ? 1 : static_cast<int>(size_of(dtype));
}

/// How Hopper's copy engine is to read boxes of a view, as swizzled rows of 128 bytes. Elements
/// past the end of an axis read as zeros.
struct TensorMap {
  compile::View view;
  std::array<compile::Run, 5> axes;  ///< The contiguous one first.
  std::array<int, 5> box;

  CUtensorMap encode(const Frame& frame) const;
};

}  // namespace warploom::cuda
