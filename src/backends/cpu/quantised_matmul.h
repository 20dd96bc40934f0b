#pragma once

#include <memory>

#include "backends/cpu/thunk.h"

namespace warploom::cpu {

/// For an `rhs` that pack_quantised has packed. Both arguments outlive the thunk.
std::unique_ptr<Thunk> plan_quantised_matmul(const compile::MatmulKernel& kernel,
                                             const Machine& machine);

}  // namespace warploom::cpu
