#pragma once

#include <memory>
#include <vector>

#include "backends/cuda/thunk.h"

namespace warploom::cuda {

/// For each step, whether it may run beside the one before it, and beside all that that one may.
/// `thunks` is by step, and null on the host.
std::vector<bool> find_independent_steps(const compile::Program& program,
                                         std::span<const std::unique_ptr<Thunk>> thunks);

/// The steps as they are to be launched. Of independent ones, which take a microsecond each to
/// start, the largest goes first.
std::vector<int> launch_order(const compile::Program& program,
                              const std::vector<bool>& independent);

}  // namespace warploom::cuda
