#pragma once

#include <memory>

#include "backends/cpu/packing.h"
#include "backends/cpu/thunk.h"

namespace warploom::cpu {

/// Whether `lhs` is the windows of a 3 by 3 convolution with stride 1, of a size that gains.
bool suits_winograd(const compile::MatmulKernel& kernel);

/// `packed` describes `rhs`. All three outlive the thunk.
std::unique_ptr<Thunk> plan_winograd(const compile::MatmulKernel& kernel, const PanelLayout& packed,
                                     const Machine& machine);

}  // namespace warploom::cpu
