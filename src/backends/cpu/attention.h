#pragma once

#include <memory>

#include "backends/cpu/thunk.h"

namespace warploom::cpu {

/// Whether the queries of a head would leave most of a panel empty.
bool has_few_queries(const compile::AttentionKernel& kernel, const Machine& machine);

/// The arguments outlive the thunk.
std::unique_ptr<Thunk> plan_tiled_attention(const compile::AttentionKernel& kernel,
                                            const Machine& machine);
std::unique_ptr<Thunk> plan_few_query_attention(const compile::AttentionKernel& kernel,
                                                const Machine& machine);

}  // namespace warploom::cpu
