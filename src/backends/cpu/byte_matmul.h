#pragma once

// Matmuls of unsigned by signed bytes.

#include <memory>

#include "backends/cpu/memory.h"
#include "backends/cpu/thunk.h"

namespace warploom::cpu {

/// Packs an i8 weight [batch, parts * n, k].
std::shared_ptr<HostMemory> pack_bytes(const Array& weight, int parts, const Machine& machine,
                                       ThreadPool& pool);

/// `packed` is what pack_bytes made of the right operand; if null, each run packs that.
std::unique_ptr<Thunk> plan_byte_matmul(const compile::MatmulKernel& kernel,
                                        const runtime::Memory* packed, const Machine& machine);

}  // namespace warploom::cpu
