#pragma once

#include <cstddef>
#include <span>

#include "warploom/array.h"

namespace warploom::ir {

/// Throws for a quantised type that can only be read.
void require_quantiser(DType dtype);

/// Encodes `values`, a whole number of blocks, all finite. Throws if a scale overflows the format.
void quantise(DType dtype, std::span<const float> values, std::byte* blocks);

/// A float or quantised array in another such type, converted a few blocks at a time. The result
/// does not depend on `threads`, of which 0 means one for each processor. A value that is not
/// finite cannot be quantised, and throws.
Array quantise(const Array& source, DType dtype, int threads);

}  // namespace warploom::ir
