#pragma once

// GPU kernels share attention out in jobs: tiles of the (query, head) pairs that see the same keys.

#include "base/arithmetic.h"
#include "compile/kernel.h"

namespace warploom::compile {

/// The (query, head) pairs that share a row and a kv head.
inline std::int64_t pair_count(const AttentionKernel& attention) {
  return attention.queries.size(1) / attention.keys.size(1) * attention.queries.size(2);
}

inline std::int64_t job_count(const AttentionKernel& attention, std::int64_t tile) {
  return attention.queries.size(0) * attention.keys.size(1) * ceil_div(pair_count(attention), tile);
}

}  // namespace warploom::compile
