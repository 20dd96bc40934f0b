#pragma once

#include <cstddef>
#include <span>

#include "warploom/array.h"

namespace warploom::ir {

/// Encodes `values`, a whole number of blocks, all finite. Throws if a scale overflows the format.
void quantise(DType dtype, std::span<const float> values, std::byte* blocks);

/// A float or quantised array in another such type, converted a few blocks at a time. The result
/// does not depend on `threads`, of which 0 means one for each processor. A value that is not
/// finite cannot be quantised, and throws.
Array quantise(const Array& source, DType dtype, int threads);

/// MXFP4 from u8 codes [..., blocks, 16], two neighbours to a byte with the first in its low half,
/// and u8 scales [..., blocks].
Array join_mxfp4(const Array& codes, const Array& scales);

}  // namespace warploom::ir
