#include <fmt/format.h>
#include <kernel_text.h>

#include <algorithm>

#include "backends/cuda/attention_job.h"
#include "backends/cuda/generators.h"
#include "compile/expr.h"

namespace warploom::cuda {

using compile::AttentionKernel;
using compile::View;

bool suits_paged_attention(const AttentionKernel& attention) {
  const DType dtype = attention.queries.dtype;
  const auto fits = [&](const View& view) {
    return (view.dtype == dtype || view.dtype == DType::i8) && view.size(3) % 32 == 0 &&
           moves_in_vectors(view, 16 / static_cast<std::int64_t>(size_of(view.dtype)));
  };
  return attention.pages && !has_wide_heads(attention) &&
         attention.row_count() <= max_listed_rows && size_of(dtype) == 2 &&
         fits(attention.queries) && fits(attention.keys) && fits(attention.values) &&
         fits(attention.result);
}

GeneratedKernel generate_paged_attention(const AttentionKernel& attention,
                                         const Surroundings& surroundings) {
  const Gpu& gpu = surroundings.gpu;
  const std::int64_t d = attention.keys.size(3), e = attention.values.size(3);
  const bool is_wide = d + e > 256;
  // Many tokens in a ragged batch are mostly prompts, and its short rows then have one each.
  const std::int64_t pairs = attention.queries.size(2) > max_few_queries
                                 ? attention.queries.size(1) / attention.keys.size(1)
                                 : pair_count(attention);
  const std::int64_t tile = pairs > 8 && !is_wide ? 16 : 8;
  // Few jobs are shared by many blocks, and larger blocks leave fewer parts to merge.
  const bool has_few_jobs =
      2 * attention.row_count() * attention.keys.size(1) <= gpu.multiprocessors();
  const std::int64_t warps = has_few_jobs ? 8 : 4;
  // On each multiprocessor: as many as leave registers for the loads in flight. Bytes take half.
  const bool has_bytes = attention.keys.dtype == DType::i8 && attention.values.dtype == DType::i8;
  const std::int64_t resident_warps = has_bytes && tile == 8 && !is_wide && !has_few_jobs ? 16 : 8;
  const std::int64_t resident = resident_warps / warps;
  const std::int64_t partial_bytes = 4 * (e + 4);
  GeneratedKernel kernel{
      .name = "paged_attention",
      .blocks = std::min<std::int64_t>(resident * gpu.multiprocessors(), counter_count),
      .threads = static_cast<int>(32 * warps),
      .shared_bytes = static_cast<std::size_t>(warps * tile * partial_bytes)};
  kernel.workspace_bytes = 2 * kernel.blocks * tile * partial_bytes;
  kernel.source = fmt::format(
      R"(using Element = {}; using Key = {}; using Value = {};
constexpr int warps = {}, tile = {}, resident_blocks = {};
constexpr bool places_are_fixed = {}, steps_fit_pages = {};
{}{}{})",
      to_string(attention.queries.dtype), to_string(attention.keys.dtype),
      to_string(attention.values.dtype), warps, tile, resident,
      surroundings.has_fixed_places(attention),
      attention.keys.size(2) % 16 == 0 || attention.pages->size(1) == 1,
      write_attention_job(attention, kernel, RowShare::short_rows), kernel_text::tensor_cores,
      kernel_text::paged_attention);
  return kernel;
}

}  // namespace warploom::cuda
