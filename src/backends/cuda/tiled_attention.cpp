#include <fmt/format.h>
#include <kernel_text.h>

#include <algorithm>

#include "backends/cuda/attention_job.h"
#include "backends/cuda/generators.h"
#include "compile/expr.h"

namespace warploom::cuda {

using compile::AttentionKernel;
using compile::View;

bool suits_tiled_attention(const AttentionKernel& attention) {
  const auto fits = [&](const View& view) {
    return (view.dtype == attention.queries.dtype || view.dtype == DType::i8) &&
           size_of(attention.queries.dtype) == 2 && view.size(3) % 16 == 0 &&
           moves_in_vectors(view, 8);
  };
  return !has_few_queries(attention) && fits(attention.queries) && fits(attention.keys) &&
         fits(attention.values) && fits(attention.result);
}

GeneratedKernel generate_tiled_attention(const AttentionKernel& attention, const Gpu& gpu,
                                         RowShare share) {
  constexpr int warps = 4, tile = 16 * warps, min_share = 256, resident_blocks = 4;
  const std::int64_t jobs = job_count(attention, tile);
  const std::int64_t splits = common_count(
      attention,
      std::min({resident_blocks * gpu.multiprocessors() / jobs,
                static_cast<std::int64_t>(attention.key_count()) / min_share, max_key_splits}));
  GeneratedKernel kernel{.name = "tiled_attention",
                         .blocks = jobs * splits,
                         .threads = 32 * warps,
                         .may_start_early = attention.key_count() <= min_share};
  if (splits > 1)
    kernel.workspace_bytes =
        kernel.blocks * kernel.threads * (attention.values.size(3) / 8 + 1) * 16;
  kernel.source = fmt::format(
      "using Element = {};\nconstexpr int threads = {}, tile = {}, splits = {}, min_share = "
      "{};\n{}{}{}",
      to_string(attention.queries.dtype), kernel.threads, tile, splits, min_share,
      write_attention_job(attention, kernel, share), kernel_text::tensor_cores,
      kernel_text::tiled_attention);
  return kernel;
}

}  // namespace warploom::cuda
