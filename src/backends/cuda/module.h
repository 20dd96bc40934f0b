#pragma once

#include <memory>
#include <vector>

#include "backends/cuda/lanes.h"
#include "backends/cuda/thunk.h"

namespace warploom::cuda {

/// A module whose instances replay `thunks`, one for each device step of `program`, as one CUDA
/// graph for each segment. Where sizes vary or buffers change, a first run launches them one by
/// one.
std::unique_ptr<runtime::Module> make_module(std::shared_ptr<const Gpu> gpu, Lanes lanes,
                                             const compile::Program& program,
                                             std::span<runtime::Memory* const> weights,
                                             std::vector<std::unique_ptr<Thunk>> thunks);

}  // namespace warploom::cuda
