#pragma once

#include <memory>

#include "backends/cpu/thunk.h"
#include "compile/program.h"

namespace warploom::cpu {

/// `machine` outlives the thunk.
std::unique_ptr<Thunk> plan_region(const compile::RegionKernel& kernel,
                                   const compile::Program& program, const Machine& machine);

}  // namespace warploom::cpu
