#include <fmt/format.h>
#include <kernel_text.h>

#include <algorithm>

#include "backends/cuda/few_rows.h"
#include "backends/cuda/generators.h"
#include "base/arithmetic.h"
#include "ir/block_formats.h"

namespace warploom::cuda {
namespace {

using compile::MatmulKernel;

// Each row costs its own dot products; with more, tensor cores are faster in spite of decoding.
constexpr int max_rows = 4;
constexpr int integer_warps = 16;

// What a warp copies at a time.
constexpr std::int64_t band_bytes_wanted = 6 << 10;

// How much of the next matmul's weights this one brings into L2.
constexpr std::size_t max_lookahead_bytes = 6 << 20;

// For the partial results of a prologue's reductions.
constexpr int static_shared_bytes = 2 << 10;

struct Plan {
  std::int64_t unit = 0, unit_bytes = 0, row_bytes = 0;
  std::int64_t row_lanes = 4, band_bytes = 0;
  std::int64_t blocks = 0, busy_warps = 0, stages = 0, shared_bytes = 0;
};

Plan plan_of(const MatmulKernel& matmul, const Gpu& gpu) {
  Plan plan;
  ir::blocks::with_format(matmul.rhs.dtype, [&]<typename F>(F) {
    if constexpr (requires { F::group; }) {
      // The fewest values whose codes are whole bytes, in every format.
      plan.unit = std::min(F::values, F::bits == 4 || F::bits == 5 ? 64 : 128);
      plan.unit_bytes = round_up(plan.unit + plan.unit / F::group * 12, 16) | 16;
    }
  });
  plan.row_bytes = static_cast<std::int64_t>(TensorType{matmul.rhs.dtype, {matmul.k()}}.bytes());
  while (plan.row_lanes * matmul.parts < 32 &&
         32 / plan.row_lanes * plan.row_bytes > band_bytes_wanted) {
    plan.row_lanes *= 2;
  }
  const std::int64_t columns = 32 / plan.row_lanes / matmul.parts;
  plan.band_bytes = round_up(columns * plan.row_bytes + (plan.row_bytes % 16 == 0 ? 0 : 16), 16);

  const std::int64_t activations = matmul.m() * matmul.k() / plan.unit * plan.unit_bytes +
                                   (matmul.prologue ? 2 * matmul.m() * lhs_stride(matmul) : 16);
  const std::int64_t room = gpu.shared_memory_bytes() - static_shared_bytes - activations;
  const std::int64_t most =
      std::min<std::int64_t>(room / (matmul.parts * plan.band_bytes), integer_warps);
  if (most < integer_warps / 4) return {};
  const std::int64_t bands = ceil_div(matmul.n(), columns);
  plan.blocks = std::clamp<std::int64_t>(gpu.multiprocessors() / matmul.batch(), 1, bands);
  const std::int64_t per_block = ceil_div(bands, plan.blocks);
  plan.busy_warps = ceil_div(per_block, ceil_div(per_block, most));
  const std::int64_t stage_bytes = plan.busy_warps * matmul.parts * plan.band_bytes;
  plan.stages = per_block > plan.busy_warps && 2 * stage_bytes <= room ? 2 : 1;
  plan.shared_bytes = activations + plan.stages * stage_bytes;
  return plan;
}

}  // namespace

bool suits_integer_matmul(const MatmulKernel& matmul, const Gpu& gpu) {
  return has_few_batches(matmul) && matmul.m() <= max_rows && is_plain_quantised(matmul.rhs) &&
         !ir::blocks::is_fp8(matmul.rhs.dtype) && is_plain_half(matmul.lhs, matmul.lhs.dtype) &&
         (!matmul.prologue || matmul.m() * lhs_stride(matmul) <= max_staged_elements) &&
         plan_of(matmul, gpu).blocks > 0;
}

GeneratedKernel generate_integer_matmul(const MatmulKernel& matmul,
                                        const Surroundings& surroundings) {
  const Plan plan = plan_of(matmul, surroundings.gpu);
  // Two blocks that start early on one multiprocessor would leave another idle; this keeps them
  // apart.
  const std::int64_t over_half = surroundings.gpu.shared_memory_bytes() / 2 + static_shared_bytes;
  GeneratedKernel kernel{
      .name = "integer_matmul",
      .blocks = matmul.batch() * plan.blocks,
      .threads = 32 * integer_warps,
      .shared_bytes = static_cast<std::size_t>(std::max(plan.shared_bytes, over_half))};
  kernel.source = write_few_rows(matmul, kernel);
  const compile::View* next = surroundings.next_weights(matmul);
  kernel.operands.push_back(next != nullptr ? *next : matmul.rhs);
  const std::size_t lookahead =
      next != nullptr
          ? std::min(TensorType{next->dtype, next->layout.shape()}.bytes(), max_lookahead_bytes)
          : 0;
  kernel.source += fmt::format(
      R"(using Stored = {};
constexpr int lookahead_bytes = {}, threads = {}, busy_warps = {}, stages = {}, row_lanes = {};
constexpr int unit = {}, unit_bytes = {}, row_bytes = {}, band_bytes = {};
{}static_assert(sizeof(Shared) == {});
)",
      type_name(matmul.rhs.dtype), lookahead, 32 * integer_warps, plan.busy_warps, plan.stages,
      plan.row_lanes, plan.unit, plan.unit_bytes, plan.row_bytes, plan.band_bytes,
      kernel_text::integer_matmul, plan.shared_bytes);
  return kernel;
}

}  // namespace warploom::cuda
