#include <kernel_text.h>

#include <algorithm>
#include <bit>

#include "backends/cuda/expr_writer.h"
#include "backends/cuda/generators.h"
#include "base/arithmetic.h"

namespace warploom::cuda {
namespace {

using compile::MatmulKernel;

constexpr int max_rows = 16;
constexpr int warps = 8;
constexpr int threads = 32 * warps;
constexpr int tile_columns = 8;
constexpr int round_length = 32 * warps;

// 16-byte loads in flight for each thread. With these in registers two blocks still fit on a
// multiprocessor, so the next step can fetch its weights while this one computes.
constexpr int max_loads = 20;

// Every block repeats the prologue, and keeps its result in shared memory.
constexpr std::int64_t max_staged_elements = 14 * 1024;
constexpr int max_prologue_waves = 4;

struct Tiling {
  std::int64_t tiles, batch, blocks;
};

Tiling tiling_of(const MatmulKernel& matmul, const Gpu& gpu) {
  const std::int64_t all_tiles = ceil_div(matmul.n(), tile_columns);
  const std::int64_t rounds = ceil_div(matmul.k(), round_length);
  const std::int64_t tiles = std::max<std::int64_t>(
      std::min({ceil_div(all_tiles, gpu.multiprocessors()), max_loads / (rounds * matmul.parts),
                threads / (tile_columns * matmul.m()), std::int64_t{4} / matmul.parts}),
      1);
  const std::int64_t batches = ceil_div(rounds, max_loads / (tiles * matmul.parts));
  return {tiles, ceil_div(rounds, batches), ceil_div(all_tiles, tiles)};
}

/// Rows 64 bytes past a multiple of 128 keep the threads of a load in different banks.
std::int64_t staged_stride(const MatmulKernel& matmul) { return round_up(matmul.k(), 64) + 32; }

std::string write_prologue(const MatmulKernel& matmul, std::vector<compile::View>& operands) {
  if (!matmul.prologue) return "";
  compile::Expr expr = *matmul.prologue;
  expr.stores[0].access.view.layout.axes[0] = compile::Axis(expr.rows, staged_stride(matmul));
  const auto row_threads = static_cast<int>(threads / std::bit_ceil<std::uint64_t>(expr.rows));
  return fmt::format(R"(const bool active = threadIdx.x / {0} < m;
const Index r = active ? threadIdx.x / {0} : m - 1, member = threadIdx.x % {0};
{1})",
                     row_threads, ExprWriter(expr, lanes_for(expr), operands).row(row_threads));
}

}  // namespace

bool suits_few_row_matmul(const MatmulKernel& matmul, const Gpu& gpu) {
  const auto is_plain = [&](const compile::View& operand) {
    return size_of(operand.dtype) == 2 && operand.dtype == matmul.lhs.dtype &&
           operand.layout.is_simple() && moves_in_vectors(operand, 8);
  };
  if (matmul.batch() != 1 || matmul.m() > max_rows || !is_plain(matmul.lhs) ||
      !is_plain(matmul.rhs)) {
    return false;
  }
  return !matmul.prologue ||
         (matmul.m() * staged_stride(matmul) <= max_staged_elements &&
          tiling_of(matmul, gpu).blocks <= max_prologue_waves * gpu.multiprocessors());
}

GeneratedKernel generate_few_row_matmul(const MatmulKernel& matmul,
                                        const Surroundings& surroundings) {
  const Tiling tiling = tiling_of(matmul, surroundings.gpu);
  GeneratedKernel kernel{.name = "few_row_matmul",
                         .operands = {matmul.rhs},
                         .blocks = tiling.blocks,
                         .threads = threads};
  if (!matmul.prologue) kernel.operands.push_back(matmul.lhs);
  const std::string prologue = write_prologue(matmul, kernel.operands);
  const std::string epilogue = ExprWriter(matmul.epilogue, 1, kernel.operands)
                                   .epilogue("f32 results[parts];\ncompute(results);");
  kernel.source = fmt::format(
      R"(using Element = {};
using Index = i64;
constexpr int m = {}, n = {}, k = {}, parts = {}, tiles = {}, warps = {}, batch = {};
constexpr i64 lhs_stride = {}, rhs_stride = {};
constexpr bool has_prologue = {}, weights_are_fixed = {};
__forceinline__ void prologue(const Args& args, Element* staged) {{
{}}}
__forceinline__ void epilogue(const Args& args, Index r, Index c, bool active, auto compute) {{
{}}}
{})",
      to_string(matmul.lhs.dtype), matmul.m(), matmul.n(), matmul.k(), matmul.parts, tiling.tiles,
      warps, tiling.batch,
      matmul.prologue ? staged_stride(matmul) : matmul.lhs.layout.axes[1].stride(),
      matmul.rhs.layout.axes[1].stride(), matmul.prologue.has_value(),
      surroundings.is_fixed(matmul.rhs), prologue, epilogue, kernel_text::few_row_matmul);
  return kernel;
}

}  // namespace warploom::cuda
