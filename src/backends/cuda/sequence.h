#pragma once

#include <memory>
#include <vector>

#include "backends/cuda/thunk.h"

namespace warploom::cuda {

/// A step of several launches, each of which waits for the one before. They share the workspace,
/// which is at least `workspace_bytes`.
std::unique_ptr<Thunk> in_sequence(std::vector<std::unique_ptr<Thunk>> launches, const Gpu& gpu,
                                   std::size_t workspace_bytes = 0);

}  // namespace warploom::cuda
