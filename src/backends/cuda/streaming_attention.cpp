#include <fmt/format.h>
#include <kernel_text.h>

#include <algorithm>
#include <bit>

#include "backends/cuda/attention_job.h"
#include "backends/cuda/generators.h"
#include "base/arithmetic.h"
#include "compile/expr.h"

namespace warploom::cuda {
namespace {

using compile::AttentionKernel;
using compile::View;

constexpr int streaming_threads = 256;
constexpr std::int64_t max_tile = 4;
// Below this, merging the blocks' results takes longer than the keys do.
constexpr std::int64_t min_keys_to_split = 512;
// A cluster's blocks merge through shared memory, which is quick. More keys need more blocks.
constexpr std::int64_t max_cluster_blocks = 8, max_cluster_keys = 8192;

/// The constants of kernels/streaming_attention.cuh that shape its work.
struct StreamingTiling {
  std::int64_t width, team, tile, unroll, jobs, splits;
  bool in_cluster;
};

StreamingTiling streaming_tiling(const AttentionKernel& attention, const Gpu& gpu) {
  StreamingTiling t{};
  t.width = 16 / std::max({size_of(attention.keys.dtype), size_of(attention.values.dtype),
                           std::size_t{2}});
  for (const View* view : {&attention.queries, &attention.keys, &attention.values}) {
    while (!moves_in_vectors(*view, t.width)) t.width /= 2;
  }
  const std::int64_t vectors = std::max(attention.keys.size(3), attention.values.size(3)) / t.width;
  t.team = std::min<std::int64_t>(std::bit_ceil<std::uint64_t>(vectors), 32);

  const std::int64_t vectors_each = ceil_div(vectors, t.team);
  const std::int64_t keys = attention.window > 0 ? Dim(attention.window) : attention.key_count();
  const bool has_clusters = gpu.architecture() >= 90 && keys <= max_cluster_keys;
  t.tile = std::clamp<std::int64_t>(
      max_tile / vectors_each, 1,
      attention.queries.dim(2).varies() ? max_tile : pair_count(attention));
  // A cluster has few blocks, so there smaller jobs fill the GPU.
  while (has_clusters && t.tile > 1 && !attention.queries.dim(2).varies() &&
         job_count(attention, t.tile / 2) * max_cluster_blocks <= gpu.multiprocessors()) {
    t.tile /= 2;
  }
  t.unroll = std::max<std::int64_t>(8 / (t.tile * vectors_each), vectors_each == 1 ? 2 : 1);
  t.jobs = job_count(attention, t.tile);

  const std::int64_t trips = ceil_div(keys, t.unroll * streaming_threads / t.team);
  const std::int64_t most = std::min(trips, has_clusters ? max_cluster_blocks : max_key_splits);
  t.splits = keys < min_keys_to_split
                 ? 1
                 : common_count(attention, std::min(2 * gpu.multiprocessors() / t.jobs, most));
  t.in_cluster = has_clusters && t.splits > 1;
  return t;
}

}  // namespace

GeneratedKernel generate_streaming_attention(const AttentionKernel& attention,
                                             const Surroundings& surroundings) {
  const StreamingTiling t = streaming_tiling(attention, surroundings.gpu);
  GeneratedKernel kernel{
      .name = "streaming_attention", .blocks = t.jobs * t.splits, .threads = streaming_threads};
  if (t.splits > 1 && !t.in_cluster)
    kernel.workspace_bytes = kernel.blocks * t.tile * attention.values.size(3) * 16;
  const auto is_settled = [&](const std::optional<View>& view) {
    return !view || (has_few_queries(attention) ? surroundings.is_settled(*view)
                                                : surroundings.is_fixed(*view));
  };
  const bool places_are_settled = is_settled(attention.key_lengths) &&
                                  is_settled(attention.slots) && is_settled(attention.pages) &&
                                  is_settled(attention.query_starts);
  kernel.source = fmt::format(
      R"(using Query = {}; using Key = {}; using Value = {}; using Result = {};
constexpr int threads = {}, width = {}, team = {}, tile = {}, unroll = {}, splits = {};
constexpr bool places_are_settled = {}, keys_are_settled = {};
#define IN_CLUSTER {}
{}{})",
      to_string(attention.queries.dtype), to_string(attention.keys.dtype),
      to_string(attention.values.dtype), to_string(attention.result.dtype), streaming_threads,
      t.width, t.team, t.tile, t.unroll, t.splits, places_are_settled,
      places_are_settled && is_settled(attention.keys) && is_settled(attention.values) &&
          is_settled(attention.key_scales) && is_settled(attention.value_scales),
      int{t.in_cluster}, write_attention_job(attention, kernel, RowShare::all),
      kernel_text::streaming_attention);
  return kernel;
}

}  // namespace warploom::cuda
