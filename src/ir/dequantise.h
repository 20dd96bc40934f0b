#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "warploom/types.h"

namespace warploom::ir {

/// Decodes the elements from number `first` on of a quantised array.
void dequantise(DType dtype, const std::byte* blocks, std::int64_t first, std::span<float> out);

}  // namespace warploom::ir
