#pragma once

// Options that an op shares with its gradient.

#include "import/torch/call.h"

namespace warploom::torch {

ConvOptions conv_options(const Call& c, int spatial);
WindowOptions pool_options(const Call& c, int spatial);

}  // namespace warploom::torch
