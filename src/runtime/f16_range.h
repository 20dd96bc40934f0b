#pragma once

// Whether the weights and inputs of a guarded program suit f16. Kernels check what they compute.

#include <span>

#include "warploom/graph.h"

namespace warploom::runtime {

/// Whether some values are not zero, and yet all lie below f16's normal range.
bool underflows_f16(std::span<const std::byte> floats);

/// Whether the f16 `values` of the weight `source` have overflowed or underflowed.
bool has_left_range(const Array& values, const Tensor& source);

}  // namespace warploom::runtime
