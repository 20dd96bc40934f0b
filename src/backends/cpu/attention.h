#pragma once

#include <memory>

#include "backends/cpu/thunk.h"
#include "compile/program.h"

namespace warploom::cpu {

/// Whether the queries of a head would leave most of a panel empty.
bool has_few_queries(const compile::AttentionKernel& kernel, const Machine& machine);

/// Whether the tiled kernel multiplies 16-bit integers. It does so only for queries that come from
/// quantised matmuls, whose own rounding is ten times as coarse.
bool attends_in_words(const compile::AttentionKernel& kernel, const compile::Program& program,
                      const Machine& machine);

/// The arguments outlive the thunk.
std::unique_ptr<Thunk> plan_tiled_attention(const compile::AttentionKernel& kernel, bool in_words,
                                            const Machine& machine);
std::unique_ptr<Thunk> plan_few_query_attention(const compile::AttentionKernel& kernel,
                                                const Machine& machine);

}  // namespace warploom::cpu
