#pragma once

#include <memory>

#include "backends/cpu/packing.h"
#include "backends/cpu/thunk.h"

namespace warploom::cpu {

/// Whether a packed weight is used so briefly that reading it is the cost, not the arithmetic.
bool has_few_rows(const compile::MatmulKernel& kernel);

/// `packed` describes `rhs`, or is null if that is a plain view. All three outlive the thunk.
std::unique_ptr<Thunk> plan_matmul(const compile::MatmulKernel& kernel, const PanelLayout* packed,
                                   const Machine& machine);

}  // namespace warploom::cpu
