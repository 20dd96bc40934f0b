#pragma once

#include "ir/node.h"

namespace warploom::ir {

/// What takes the place of `x` if it, or one of its inputs, has no elements; else absent. No kernel
/// is then asked to work on nothing.
Tensor without_empty_values(const Tensor& x);

}  // namespace warploom::ir
