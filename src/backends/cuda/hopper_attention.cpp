#include <fmt/format.h>
#include <kernel_text.h>

#include <algorithm>

#include "backends/cuda/attention_job.h"
#include "backends/cuda/generators.h"
#include "backends/cuda/wgmma.h"
#include "base/arithmetic.h"

namespace warploom::cuda {
namespace {

using compile::AttentionKernel;
using compile::View;

constexpr std::int64_t team_rows = 64, panel_features = 64, max_features = 128;
// Beside values of one panel, there are registers for wider queries.
constexpr std::int64_t max_key_features = 256;
constexpr std::int64_t max_attention_stages = 6;

// A round over pages is copied in pieces of this many keys, which so must lie in one page.
constexpr std::int64_t page_piece = 64;

bool spans_pages(const AttentionKernel& attention) {
  return attention.pages && attention.pages->size(1) > 1;
}

struct HopperAttentionTiling {
  std::int64_t teams, round_keys, jobs;
};

HopperAttentionTiling hopper_attention_tiling(const AttentionKernel& attention, const Gpu& gpu) {
  const auto busiest = [&](std::int64_t teams) {
    return teams * ceil_div(job_count(attention, teams * team_rows), gpu.multiprocessors());
  };
  // A third team keeps the tensor cores busier, but has registers only for narrow heads.
  const bool is_narrow =
      std::max(attention.keys.size(3), attention.values.size(3)) <= panel_features;
  const std::int64_t teams =
      is_narrow && !spans_pages(attention) &&
              0.85 * static_cast<double>(busiest(3)) <= static_cast<double>(busiest(2))
          ? 3
          : 2;
  const std::int64_t round_keys = teams == 3 || attention.keys.size(3) > max_features ? 96
                                  : is_narrow                                         ? 192
                                                                                      : 128;
  return {teams, round_keys, job_count(attention, teams * team_rows)};
}

TensorMap map_of(const View& view, std::int64_t piece_keys) {
  const auto run = [&](int axis) {
    return compile::Run{view.size(axis), view.layout.axes[axis].stride()};
  };
  return {view,
          {run(3), run(2), run(1), run(0), {}},
          {panel_features, static_cast<int>(piece_keys), 1, 1, 1}};
}

}  // namespace

bool suits_hopper_attention(const AttentionKernel& attention, const Gpu& gpu) {
  const bool has_room = attention.values.size(3) <= panel_features && !attention.pages;
  const auto is_copyable = [&](const View& view) {
    return view.dtype != DType::i8 &&
           view.size(3) <= (has_room ? max_key_features : max_features) &&
           every_axis_advances(view);
  };
  // With fewer jobs, a kernel that splits the keys does better.
  return gpu.architecture() == 90 && suits_tiled_attention(attention) &&
         !(attention.bias && attention.pages) && attention.scale > 0 &&
         (!attention.slots || attention.slots->layout.axes[1].is_broadcast()) &&
         (!spans_pages(attention) || attention.keys.size(2) % page_piece == 0) &&
         (!attention.query_starts || attention.row_count() <= max_listed_rows) &&
         is_copyable(attention.keys) && is_copyable(attention.values) &&
         4 * hopper_attention_tiling(attention, gpu).jobs >= gpu.multiprocessors();
}

GeneratedKernel generate_hopper_attention(const AttentionKernel& attention,
                                          const Surroundings& surroundings, RowShare share) {
  const Gpu& gpu = surroundings.gpu;
  const auto [teams, round_keys, jobs] = hopper_attention_tiling(attention, gpu);
  const std::int64_t d = attention.keys.size(3), e = attention.values.size(3);
  const std::int64_t stage_bytes =
      2 * round_keys * (round_up(d, panel_features) + round_up(e, panel_features)) + barrier_bytes;
  const std::int64_t list_bytes = attention.query_starts ? 4 * max_listed_rows + 1024 : 0;
  const std::int64_t stages =
      std::min((gpu.shared_memory_bytes() - list_bytes) / stage_bytes, max_attention_stages);
  const std::int64_t piece_keys = spans_pages(attention) ? page_piece : round_keys;
  GeneratedKernel kernel{
      .name = "hopper_attention",
      .tensor_maps = {map_of(attention.keys, piece_keys), map_of(attention.values, piece_keys)},
      .blocks = std::min<std::int64_t>(jobs, gpu.multiprocessors()),
      .threads = static_cast<int>(128 * (teams + 1)),
      .shared_bytes = static_cast<std::size_t>(stages * stage_bytes)};
  const DType dtype = attention.queries.dtype;
  kernel.source = fmt::format(
      R"(using Element = {};
constexpr int teams = {}, tile = {}, round_keys = {}, stages = {};
constexpr int piece_keys = {}, page_size = {};
constexpr bool places_are_fixed = {}, has_bias = {};
{}{}{}{}{})",
      to_string(dtype), teams, teams * team_rows, round_keys, stages, piece_keys,
      spans_pages(attention) ? attention.keys.size(2) : 0, surroundings.has_fixed_places(attention),
      attention.bias.has_value(), write_attention_job(attention, kernel, share),
      write_wgmma("multiply_keys", dtype, round_keys, WgmmaForm::lhs_in_registers),
      write_wgmma("multiply_values", dtype, e, WgmmaForm::rhs_transposed), kernel_text::hopper,
      kernel_text::hopper_attention);
  return kernel;
}

}  // namespace warploom::cuda
