#include <fmt/format.h>
#include <kernel_text.h>

#include <algorithm>

#include "backends/cuda/choices.h"
#include "backends/cuda/expr_writer.h"
#include "backends/cuda/few_rows.h"
#include "backends/cuda/generators.h"
#include "backends/cuda/streamed_tiling.h"
#include "backends/cuda/wgmma.h"
#include "base/arithmetic.h"

namespace warploom::cuda {
namespace {

using compile::MatmulKernel;

// With fewer, the kernels that take a norm as their prologue are faster.
constexpr std::int64_t min_quantised_rows = 5, min_plain_rows = 9;

// Plain weights gain only where reading them is most of the cost.
constexpr std::int64_t max_plain_rows = 32, min_plain_weights = 4 << 20;

std::string write_constants(const MatmulKernel& matmul, const StreamedTiling& t, int lanes) {
  const WeightChunk chunk(matmul.rhs);
  return fmt::format(
      R"(using Element = {}; using Stored = {}; using Index = {};
constexpr int n = {}, k = {}, parts = {}, epilogue_lanes = {};
constexpr int warps = {}, tile_rows = {}, splits = {}, resident_blocks = {};
constexpr int stages = {}, weight_stages = {}, weights_offset = {};
constexpr int registers = {}, producer_registers = {};
constexpr int chunk_steps = {}, chunk_bytes = {}, row_bytes = {}, used_bytes = {};
constexpr int pieces = {}, copied_stride = {};
constexpr i64 lhs_stride = {};
#define IS_QUANTISED {:d}
#define IS_INDEXED {:d}
#define CLUSTER {}
)",
      to_string(matmul.lhs.dtype), type_name(matmul.rhs.dtype),
      matmul.choices && matmul.lhs.layout.highest_offset() >= INT32_MAX
          ? "i64"
          : index_type(matmul.epilogue),
      matmul.n(), matmul.k(), matmul.parts, lanes, t.warps, t.rows, t.splits, t.resident_blocks,
      t.stages, t.weight_stages, t.weights_offset, t.registers, t.producer_registers, chunk.steps,
      chunk.bytes, chunk.row_bytes, TensorType{matmul.rhs.dtype, {matmul.k()}}.bytes(),
      chunk.pieces, chunk.copied_stride(), lhs_stride(matmul), is_quantised(matmul.rhs.dtype),
      matmul.choices.has_value(),
      t.splits > 1 ? fmt::format("__cluster_dims__({}, 1, 1)", t.splits) : "");
}

}  // namespace

bool suits_streamed_matmul(const MatmulKernel& matmul, const Gpu& gpu) {
  const compile::View &lhs = matmul.lhs, &rhs = matmul.rhs;
  if (matmul.prologue || rhs.dim(1).varies() || rhs.dim(2).varies() || matmul.k() % 64 != 0 ||
      matmul.n() < 16 || !is_plain_half(lhs, lhs.dtype)) {
    return false;
  }
  if (matmul.choices) {
    return !suits_few_row_matmul(matmul, gpu) && rhs.layout.is_dense() &&
           (is_plain_quantised(rhs) || is_plain_half(rhs, lhs.dtype)) &&
           choose_streamed_tiling(matmul, gpu);
  }
  if (matmul.batch() != 1 || !every_axis_advances(lhs)) return false;
  const bool is_worth_it = is_quantised(rhs.dtype)
                               ? is_plain_quantised(rhs) && matmul.m() >= min_quantised_rows
                               : gpu.architecture() == 90 && is_plain_half(rhs, lhs.dtype) &&
                                     rhs.layout.is_dense() && !lhs.dim(1).varies() &&
                                     matmul.m() >= min_plain_rows && matmul.m() <= max_plain_rows &&
                                     rhs.size(1) * matmul.k() >= min_plain_weights;
  return is_worth_it && choose_streamed_tiling(matmul, gpu);
}

std::string describe_streamed_matmul(const MatmulKernel& matmul, const Gpu& gpu) {
  const StreamedTiling t = choose_streamed_tiling(matmul, gpu).value();
  return fmt::format("cuda streamed matmul {}x{}{}", t.rows, 16 * t.warps,
                     t.splits > 1 ? fmt::format(", k in {}", t.splits) : "");
}

std::vector<GeneratedKernel> generate_streamed_matmul(const MatmulKernel& matmul,
                                                      const Surroundings& surroundings) {
  const bool is_hopper = surroundings.gpu.architecture() == 90;
  const StreamedTiling t = choose_streamed_tiling(matmul, surroundings.gpu).value();
  GeneratedKernel kernel{.name = "streamed_matmul",
                         .operands = {matmul.rhs, matmul.lhs},
                         .rows = matmul.m(),
                         .blocks = t.blocks(matmul, matmul.choices ? most_row_tiles(matmul, t.rows)
                                                                   : ceil_div(matmul.m(), t.rows)),
                         .threads = static_cast<int>(32 * t.warps + (is_hopper ? 128 : 0)),
                         .shared_bytes = static_cast<std::size_t>(t.shared_bytes)};
  if (is_hopper && !matmul.choices) {
    kernel.tensor_maps = {
        {matmul.lhs,
         {compile::Run{matmul.k(), 1}, {matmul.m(), lhs_stride(matmul)}, {}, {}, {}},
         {64, static_cast<int>(t.rows), 1, 1, 1}}};
  }
  const int lanes = std::min(lanes_for(matmul.epilogue), 4);
  kernel.source = fmt::format(
      R"({}#define IS_HOPPER {:d}
constexpr bool weights_are_fixed = {};
__forceinline__ auto begin_epilogue(const Args& args, Index r, Index c, bool active, int shift = 0) {{
{}}}
{}{}{})",
      write_constants(matmul, t, lanes), is_hopper, surroundings.is_fixed(matmul.rhs),
      ExprWriter(matmul.epilogue, lanes, kernel).epilogue(),
      is_hopper ? write_wgmma("multiply", matmul.lhs.dtype, t.rows, WgmmaForm::lhs_in_registers) +
                      kernel_text::hopper
                : "",
      kernel_text::tensor_cores, kernel_text::weight_fragments);
  if (matmul.choices) {
    kernel.source += write_choices(matmul, kernel);
    kernel.source += write_row_tile(matmul, kernel);
  }
  kernel.source += std::string(kernel_text::streamed_operands) + kernel_text::streamed_matmul;
  if (matmul.choices) return {generate_row_sort(matmul, t.rows), std::move(kernel)};
  return {std::move(kernel)};
}

}  // namespace warploom::cuda
