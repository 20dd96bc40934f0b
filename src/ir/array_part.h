#pragma once

#include <cstddef>

#include "warploom/array.h"

namespace warploom::ir {

/// The bytes of `whole` from `offset` on, which must be enough, as an array of `type`. Nothing is
/// copied: the part keeps `whole` alive, and evicting it evicts all of that.
Array array_part(const Array& whole, TensorType type, std::size_t offset = 0);

}  // namespace warploom::ir
