#pragma once

#include "warploom/ops.h"

namespace warploom {

/// The same bytes, read as another type. Where the widths differ, the last axis grows or shrinks by
/// their ratio, and the low bytes come first. `dtype` cannot be boolean or quantised.
Tensor bitcast(const Tensor& x, DType dtype);

}  // namespace warploom
