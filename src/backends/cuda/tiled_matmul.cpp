#include <fmt/format.h>
#include <kernel_text.h>

#include <algorithm>
#include <array>

#include "backends/cuda/expr_writer.h"
#include "backends/cuda/fusable_matmuls.h"
#include "backends/cuda/generators.h"
#include "base/arithmetic.h"
#include "compile/expr.h"

namespace warploom::cuda {
namespace {

using compile::MatmulKernel;
using compile::View;

// Two blocks then fit on a multiprocessor of any card.
constexpr std::int64_t most_ring_bytes = 48 << 10, most_stages = 4;

struct Tile {
  std::int64_t warps_down, warps_across, warp_rows, warp_columns;

  std::int64_t rows() const { return warps_down * warp_rows; }
  std::int64_t columns() const { return warps_across * warp_columns; }
  std::int64_t stage_bytes() const { return 64 * (rows() + columns()); }
  std::int64_t blocks(const MatmulKernel& matmul, std::int64_t m) const {
    return matmul.batch() * ceil_div(m, rows()) * ceil_div(matmul.rhs.size(1), columns());
  }
};

constexpr std::array<Tile, 5> tiles{
    {{2, 2, 64, 64}, {4, 1, 32, 64}, {2, 2, 32, 32}, {4, 1, 32, 32}, {4, 1, 32, 16}}};

/// The one that gives the busiest multiprocessor least to multiply and to copy.
Tile tile_for(const MatmulKernel& matmul, const Gpu& gpu) {
  constexpr std::int64_t products_per_copy = 48, few_rows = 1024, many_rows = 1 << 16;
  // Rows that vary share two kernels.
  const std::int64_t m = !matmul.lhs.dim(1).varies() ? matmul.m()
                         : matmul.m() <= few_rows    ? few_rows / 2
                                                     : many_rows;
  return std::ranges::min(tiles, {}, [&](const Tile& tile) {
    return ceil_div(tile.blocks(matmul, m), gpu.multiprocessors()) *
           (tile.rows() * tile.columns() + products_per_copy * (tile.rows() + tile.columns()));
  });
}

std::string write_operands(const MatmulKernel& matmul, GeneratedKernel& kernel) {
  std::string code =
      fmt::format("__forceinline__ int row_count(const Args& args) {{ return {}; }}\n",
                  kernel.size(matmul.lhs.dim(1), "int"));
  for (const auto& [name, view] : {std::pair{"lhs", &matmul.lhs}, {"rhs", &matmul.rhs}}) {
    const std::string batch = kernel.offset_along(view->layout.axes[0], "batch");
    code += fmt::format(
        "__forceinline__ Index {}_offset(const Args& args, Index batch, Index row) {{ return "
        "0{}{}; }}\n",
        name, batch, kernel.offset_along(view->layout.axes[1], "row"));
  }
  return code +
         fmt::format(
             "__forceinline__ Index depth_offset(const Args& args, Index at) {{ return 0{}; }}\n",
             kernel.offset_along(matmul.lhs.layout.axes[2], "at"));
}

}  // namespace

bool suits_tiled_matmul(const MatmulKernel& matmul, const Gpu& gpu) {
  const View &lhs = matmul.lhs, &rhs = matmul.rhs;
  const bool is_half = lhs.dtype == DType::f16 || lhs.dtype == DType::bf16;
  if (gpu.architecture() == 90 || matmul.prologue || !is_half || rhs.dtype != lhs.dtype ||
      rhs.dim(1).varies() || rhs.dim(2).varies() || !rhs.layout.axes[2].is_simple() ||
      !moves_in_vectors(lhs, 8) || !moves_in_vectors(rhs, 8)) {
    return false;
  }
  return overlaps_itself(lhs) || is_shallow(matmul);
}

std::string describe_tiled_matmul(const MatmulKernel& matmul, const Gpu& gpu) {
  const Tile tile = tile_for(matmul, gpu);
  return fmt::format("cuda tiled matmul {}x{}", tile.rows(), tile.columns());
}

GeneratedKernel generate_tiled_matmul(const MatmulKernel& matmul, const Gpu& gpu) {
  const Tile tile = tile_for(matmul, gpu);
  const std::int64_t stages = std::min(most_ring_bytes / tile.stage_bytes(), most_stages);
  GeneratedKernel kernel{.name = "tiled_matmul",
                         .operands = {matmul.lhs, matmul.rhs},
                         .rows = matmul.m(),
                         .blocks = tile.blocks(matmul, matmul.m()),
                         .threads = static_cast<int>(32 * tile.warps_down * tile.warps_across),
                         .shared_bytes = static_cast<std::size_t>(stages * tile.stage_bytes())};
  const bool is_huge =
      std::max(matmul.lhs.layout.highest_offset(), matmul.rhs.layout.highest_offset()) >= INT32_MAX;
  const int lanes = lanes_for(matmul.epilogue);
  const std::string operands = write_operands(matmul, kernel);
  kernel.source = fmt::format(
      R"(using Element = {}; using Index = {};
constexpr int n = {}, k = {}, parts = {}, epilogue_lanes = {}, stages = {};
constexpr int warps_down = {}, warps_across = {}, warp_rows = {}, warp_columns = {};
{}__forceinline__ auto begin_epilogue(const Args& args, Index r, Index c, bool active, int shift = 0) {{
{}}}
{}{})",
      to_string(matmul.lhs.dtype), is_huge ? "i64" : index_type(matmul.epilogue), matmul.n(),
      matmul.k(), matmul.parts, lanes, stages, tile.warps_down, tile.warps_across, tile.warp_rows,
      tile.warp_columns, operands, ExprWriter(matmul.epilogue, lanes, kernel).epilogue(),
      kernel_text::tensor_cores, kernel_text::tiled_matmul);
  return kernel;
}

}  // namespace warploom::cuda
