#include "backends/cuda/choices.h"

#include <fmt/format.h>
#include <kernel_text.h>

#include <algorithm>

namespace warploom::cuda {
namespace {

using compile::MatmulKernel;

// Each batch gets blocks of its own, and more would not all run at once.
constexpr std::int64_t max_sparse_batches = 128;

constexpr std::int64_t max_shared_counts = 8192;

}  // namespace

bool has_sparse_choices(const MatmulKernel& matmul) {
  return matmul.choices && !matmul.prologue && !matmul.lhs.dim(1).varies() &&
         matmul.batch() <= std::min(matmul.rhs.size(0), max_sparse_batches);
}

std::string write_choices(const MatmulKernel& matmul, GeneratedKernel& kernel) {
  std::string matrix = "0";
  if (matmul.choices) {
    matrix = fmt::format("args.operand<i32>({})[0{}]", kernel.operands.size(),
                         kernel.offset_along(matmul.choices->layout.axes[0], "batch"));
    kernel.operands.push_back(*matmul.choices);
  }
  const std::vector<compile::Axis>& axes = matmul.lhs.layout.axes;
  const std::string count = kernel.size(matmul.choices ? matmul.lhs.dim(0) : Dim(1), "int");
  const std::string batch = matmul.choices ? kernel.offset_along(axes[0], "batch") : "";
  const std::string row = matmul.choices ? kernel.offset_along(axes[1], "row") : "";
  return fmt::format(R"(constexpr bool is_indexed = {};
__forceinline__ int batch_count(const Args& args) {{ return {}; }}
__forceinline__ int matrix_of(const Args& args, int batch) {{ return {}; }}
__forceinline__ i64 lhs_offset(const Args& args, int batch, int row) {{ return 0{}{}; }}
)",
                     matmul.choices.has_value(), count, matrix, batch, row);
}

std::int64_t most_row_tiles(const MatmulKernel& matmul, std::int64_t tile_rows) {
  const std::int64_t rows = matmul.batch() * matmul.m();
  return (rows + std::min(matmul.rhs.size(0), matmul.batch()) * (tile_rows - 1)) / tile_rows;
}

std::string write_row_tile(const MatmulKernel& matmul, GeneratedKernel& kernel) {
  return fmt::format("__forceinline__ int batch_rows(const Args& args) {{ return {}; }}\n{}",
                     kernel.size(matmul.lhs.dim(1), "int"), kernel_text::row_tile);
}

GeneratedKernel generate_row_sort(const MatmulKernel& matmul, std::int64_t tile_rows) {
  const std::int64_t tiles = most_row_tiles(matmul, tile_rows), count = matmul.rhs.size(0);
  const bool counts_are_shared = count <= max_shared_counts;
  GeneratedKernel kernel{
      .name = "row_sort",
      .sizes = {tiles, count},
      .rows = matmul.batch() * matmul.m(),
      .threads = 1024,
      .workspace_bytes = static_cast<std::size_t>(4 * (tiles * (tile_rows + 1) + count))};
  kernel.source =
      fmt::format("using Index = i64;\nconstexpr int tile_rows = {}, shared_counts = {};\n",
                  tile_rows, counts_are_shared ? max_shared_counts : 0);
  kernel.source += write_choices(matmul, kernel);
  kernel.source += write_row_tile(matmul, kernel) + kernel_text::row_sort;
  return kernel;
}

}  // namespace warploom::cuda
