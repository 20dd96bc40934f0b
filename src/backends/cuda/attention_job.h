#pragma once

// What the attention kernels have in common.

#include <string>
#include <vector>

#include "backends/cuda/generated_kernel.h"
#include "compile/attention_jobs.h"

namespace warploom::cuda {

/// With no more queries, a kernel that streams through the keys is faster than one that tiles them.
constexpr std::int64_t max_few_queries = 16;

/// Limited by the registers that hold queries and their running sums. Wider heads, which are taken
/// only with pages, have their sums divided among warps.
constexpr std::int64_t max_attention_features = 256, max_paged_features = 576;

inline bool has_wide_heads(const compile::AttentionKernel& attention) {
  return std::max(attention.keys.size(3), attention.values.size(3)) > max_attention_features;
}

/// Kernels that share out a batch's work themselves list its rows in shared memory.
constexpr std::int64_t max_listed_rows = 2048;

inline bool has_few_queries(const compile::AttentionKernel& attention) {
  // A short sequence of any length is too little work to be worth a second kernel.
  const bool is_sequence = attention.queries.dim(2).varies() && !attention.pages &&
                           attention.keys.size(2) == attention.queries.size(2);
  return attention.queries.size(2) <= max_few_queries && !is_sequence;
}

/// The most blocks that share out the keys of one job.
constexpr std::int64_t max_key_splits = 16;

/// No axis repeats or runs backwards, which neither cuDNN nor the copy engine can follow.
bool every_axis_advances(const compile::View& view);

/// Which rows of a ragged batch a kernel takes. Short ones have few queries.
enum class RowShare { all, short_rows, long_rows };

/// Gives kernels/attention_job.cuh, with everything that it needs but `tile`.
std::string write_attention_job(const compile::AttentionKernel& attention, GeneratedKernel& kernel,
                                RowShare share);

}  // namespace warploom::cuda
