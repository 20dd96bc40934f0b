#pragma once

#include "warploom/ops.h"

namespace warploom::ir {

/// Null unless `x` is a convolution, whose inputs are x, a weight and an optional bias.
const ConvOptions* conv_options_of(const Tensor& x);

}  // namespace warploom::ir
