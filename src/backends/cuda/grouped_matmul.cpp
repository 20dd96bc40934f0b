#include <fmt/format.h>
#include <kernel_text.h>

#include "backends/cuda/choices.h"
#include "backends/cuda/expr_writer.h"
#include "backends/cuda/generators.h"
#include "base/arithmetic.h"

namespace warploom::cuda {
namespace {

using compile::MatmulKernel;

constexpr int grouped_warps = 8, tile_rows = 8;

}  // namespace

bool suits_grouped_matmul(const MatmulKernel& matmul) {
  const compile::Axis& k = matmul.lhs.layout.axes[2];
  return matmul.choices && !matmul.prologue && matmul.rhs.layout.is_dense() &&
         (k.size() == 1 || (k.is_simple() && k.stride() == 1));
}

std::vector<GeneratedKernel> generate_grouped_matmul(const MatmulKernel& matmul) {
  GeneratedKernel kernel{
      .name = "grouped_matmul",
      .operands = {matmul.rhs, matmul.lhs},
      .sizes = {matmul.n(), matmul.k(), matmul.rhs.offset()},
      .blocks = most_row_tiles(matmul, tile_rows) * ceil_div(matmul.n(), grouped_warps),
      .threads = 32 * grouped_warps};
  kernel.source = fmt::format(
      R"(using Element = {}; using Stored = {}; using Index = i64;
constexpr int parts = {}, warps = {}, tile_rows = {};
#define IS_QUANTISED {:d}
__forceinline__ auto begin_epilogue(const Args& args, Index r, Index c, bool active, int shift = 0) {{
{}}}
)",
      to_string(matmul.lhs.dtype), type_name(matmul.rhs.dtype), matmul.parts, grouped_warps,
      tile_rows, is_quantised(matmul.rhs.dtype), ExprWriter(matmul.epilogue, 1, kernel).epilogue());
  kernel.source += write_choices(matmul, kernel);
  kernel.source += write_row_tile(matmul, kernel) + kernel_text::grouped_matmul;
  return {generate_row_sort(matmul, tile_rows), std::move(kernel)};
}

}  // namespace warploom::cuda
