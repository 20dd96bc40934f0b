#include <fmt/format.h>
#include <kernel_text.h>

#include <algorithm>

#include "backends/cuda/attention_job.h"
#include "backends/cuda/generators.h"
#include "compile/expr.h"

namespace warploom::cuda {

using compile::AttentionKernel;
using compile::View;

// The warps that share the sums of a wide head.
constexpr std::int64_t wide_slices = 4;

bool suits_tiled_attention(const AttentionKernel& attention) {
  const auto fits = [&](const View& view) {
    return (view.dtype == attention.queries.dtype || view.dtype == DType::i8) &&
           size_of(attention.queries.dtype) == 2 && view.size(3) % 16 == 0 &&
           moves_in_vectors(view, 8);
  };
  // No other kernel on tensor cores has the registers for wide heads.
  const bool has_its_shape = has_wide_heads(attention)
                                 ? attention.values.size(3) % (16 * wide_slices) == 0
                                 : !has_few_queries(attention);
  return has_its_shape && fits(attention.queries) && fits(attention.keys) &&
         fits(attention.values) && fits(attention.result);
}

GeneratedKernel generate_tiled_attention(const AttentionKernel& attention, const Gpu& gpu,
                                         RowShare share) {
  const std::int64_t d = attention.keys.size(3), e = attention.values.size(3);
  const bool is_wide = has_wide_heads(attention);
  const std::int64_t slices = is_wide ? wide_slices : 1, key_tile = d + e > 256 ? 32 : 64;
  const std::int64_t tile = !is_wide ? 64 : has_few_queries(attention) ? 16 : 32;
  const std::int64_t min_share = is_wide ? 64 : 256, resident_blocks = is_wide ? 2 : 4;
  const std::int64_t jobs = job_count(attention, tile);
  const std::int64_t splits = common_count(
      attention, std::min({resident_blocks * gpu.multiprocessors() / jobs,
                           static_cast<std::int64_t>(attention.key_count()) / min_share,
                           (is_wide ? 2 : 1) * max_key_splits}));
  GeneratedKernel kernel{.name = "tiled_attention",
                         .blocks = jobs * splits,
                         .threads = static_cast<int>(2 * tile * slices),
                         .shared_bytes = static_cast<std::size_t>(2 * key_tile * (d + e + 16)),
                         .may_start_early = attention.key_count() <= min_share};
  if (splits > 1)
    kernel.workspace_bytes = kernel.blocks * kernel.threads * (e / slices / 8 + 1) * 16;
  kernel.source = fmt::format(
      R"(using Element = {};
constexpr int threads = {}, tile = {}, key_tile = {}, slices = {}, splits = {}, min_share = {};
{}{}{})",
      to_string(attention.queries.dtype), kernel.threads, tile, key_tile, slices, splits, min_share,
      write_attention_job(attention, kernel, share), kernel_text::tensor_cores,
      kernel_text::tiled_attention);
  return kernel;
}

}  // namespace warploom::cuda
