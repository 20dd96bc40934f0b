#pragma once

#include <memory>

#include "backends/cpu/thunk.h"

namespace warploom::cpu {

/// For a region that reduces across memory, as a global pool does when the channels are last. Null
/// for any other.
std::unique_ptr<Thunk> plan_column_reduction(const compile::Expr& expr, const Machine& machine);

}  // namespace warploom::cpu
