#pragma once

// GPU kernels share attention out in jobs: tiles of the (query, head) pairs that see the same keys.

#include <bit>

#include "base/arithmetic.h"
#include "compile/kernel.h"

namespace warploom::compile {

/// The (query, head) pairs that share a row and a kv head.
inline std::int64_t pair_count(const AttentionKernel& attention) {
  return attention.queries.size(1) / attention.keys.size(1) * attention.queries.size(2);
}

/// In a ragged batch, some are idle: row r has the tiles from its first pair / tile + r on.
inline std::int64_t job_count(const AttentionKernel& attention, std::int64_t tile) {
  if (attention.query_starts) {
    return attention.keys.size(1) * (pair_count(attention) / tile + attention.pages->size(0));
  }
  return attention.queries.size(0) * attention.keys.size(1) * ceil_div(pair_count(attention), tile);
}

inline bool sizes_vary(const AttentionKernel& attention) {
  return attention.row_count().varies() || attention.queries.dim(2).varies() ||
         attention.key_count().varies();
}

/// A count that is written into a kernel: at least 1, and a power of four where sizes vary, so that
/// many of them share the kernel.
inline std::int64_t common_count(const AttentionKernel& attention, std::int64_t wanted) {
  if (!sizes_vary(attention) || wanted < 1) return wanted < 1 ? 1 : wanted;
  return std::int64_t{1} << (std::bit_width<std::uint64_t>(wanted) - 1) / 2 * 2;
}

}  // namespace warploom::compile
