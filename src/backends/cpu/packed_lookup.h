#pragma once

#include <span>

#include "compile/program.h"
#include "runtime/backend.h"

namespace warploom::cpu {

/// Makes a region look up rows in a matmul's packed copy of the same weight, as a tied embedding
/// has. The original is then never read: one row of a mapped file can bring 2 MiB into memory.
compile::RegionKernel with_packed_lookups(const compile::RegionKernel& region,
                                          const compile::Program& program,
                                          std::span<runtime::Memory* const> weights);

}  // namespace warploom::cpu
