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

// Static shared memory never passes this, and the rest is there for quantised rows.
constexpr int static_shared_limit = 48 << 10;

struct Tiling {
  std::int64_t tiles, batch, blocks;
};

Tiling tiling_of(const MatmulKernel& matmul, const Gpu& gpu) {
  const bool decodes = is_quantised(matmul.rhs.dtype);
  const std::int64_t run = decodes ? 2 : 1;
  const std::int64_t all_tiles = ceil_div(matmul.n(), tile_columns);
  const std::int64_t runs = ceil_div(matmul.k(), round_length * run);
  const std::int64_t tiles = std::max<std::int64_t>(
      std::min({ceil_div(all_tiles, gpu.multiprocessors()), max_loads / (runs * run * matmul.parts),
                threads / (tile_columns * matmul.m()), std::int64_t{4} / matmul.parts}),
      1);
  // Quantised weights wait in shared memory, and are decoded a run at a time.
  const std::int64_t batches = decodes ? runs : ceil_div(runs, max_loads / (tiles * matmul.parts));
  return {tiles, ceil_div(runs, batches) * run, ceil_div(all_tiles, tiles)};
}

/// Defines `Weights`, and adds the shared memory that it needs to `kernel`.
std::string write_weights(const MatmulKernel& matmul, const Gpu& gpu, GeneratedKernel& kernel) {
  if (!is_quantised(matmul.rhs.dtype)) {
    return fmt::format("constexpr i64 rhs_stride = {};\n{}", matmul.rhs.layout.axes[1].stride(),
                       kernel_text::dense_weights);
  }
  const auto row_bytes =
      static_cast<std::int64_t>(TensorType{matmul.rhs.dtype, {matmul.k()}}.bytes());
  // Rows 16 bytes past a multiple of 128 fall in different banks. Only whole copies can be moved.
  const std::int64_t padding = row_bytes % 16 == 0 ? (128 + 16 - row_bytes % 128) % 128 : 0;
  const std::int64_t bytes =
      matmul.parts * tiling_of(matmul, gpu).tiles * tile_columns * (row_bytes + padding);
  const bool copies = bytes <= gpu.shared_memory_bytes() - static_shared_limit &&
                      (matmul.parts == 1 || matmul.n() * row_bytes % 16 == 0);
  if (copies) kernel.shared_bytes = bytes;
  return fmt::format(R"(using Stored = {};
constexpr int row_bytes = {}, row_padding = {};
constexpr bool copies_rows = {};
{})",
                     type_name(matmul.rhs.dtype), row_bytes, padding, copies,
                     kernel_text::quantised_weights);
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
    return operand.dtype == matmul.lhs.dtype && size_of(operand.dtype) == 2 &&
           operand.layout.is_simple() && moves_in_vectors(operand, 8);
  };
  const bool is_whole_blocks = is_quantised(matmul.rhs.dtype) && matmul.rhs.layout.is_dense() &&
                               matmul.rhs.layout.offset == 0;
  if (matmul.batch() != 1 || matmul.m() > max_rows || !is_plain(matmul.lhs) ||
      !(is_whole_blocks || is_plain(matmul.rhs))) {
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
  const std::string epilogue = ExprWriter(matmul.epilogue, 1, kernel.operands).epilogue();
  kernel.source = fmt::format(
      R"(using Element = {};
using Index = i64;
constexpr int m = {}, n = {}, k = {}, parts = {}, tiles = {}, warps = {}, batch = {};
constexpr i64 lhs_stride = {};
constexpr bool has_prologue = {}, weights_are_fixed = {};
__forceinline__ void prologue(const Args& args, Element* staged) {{
{}}}
__forceinline__ auto begin_epilogue(const Args& args, Index r, Index c, bool active, int shift = 0) {{
{}}}
{}{}{})",
      to_string(matmul.lhs.dtype), matmul.m(), matmul.n(), matmul.k(), matmul.parts, tiling.tiles,
      warps, tiling.batch,
      matmul.prologue ? staged_stride(matmul) : matmul.lhs.layout.axes[1].stride(),
      matmul.prologue.has_value(), surroundings.is_fixed(matmul.rhs), prologue, epilogue,
      kernel_text::tensor_cores, write_weights(matmul, surroundings.gpu, kernel),
      kernel_text::few_row_matmul);
  return kernel;
}

}  // namespace warploom::cuda
