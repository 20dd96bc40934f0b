#include <fmt/format.h>
#include <kernel_text.h>

#include <algorithm>

#include "backends/cuda/few_rows.h"
#include "backends/cuda/generators.h"
#include "base/arithmetic.h"

namespace warploom::cuda {
namespace {

using compile::MatmulKernel;

constexpr int few_row_warps = 8;
constexpr int few_row_threads = 32 * few_row_warps;
constexpr int tile_columns = 8;
constexpr int round_length = 32 * few_row_warps;

// 16-byte loads in flight for each thread. With these in registers two blocks still fit on a
// multiprocessor, so the next step can fetch its weights while this one computes.
constexpr int max_loads = 20;

// Every block repeats the prologue.
constexpr int max_prologue_waves = 12;

// Static shared memory never passes this, and the rest is there for quantised rows.
constexpr int static_shared_limit = 48 << 10;

struct FewRowTiling {
  std::int64_t tiles, rounds, blocks;
};

FewRowTiling few_row_tiling(const MatmulKernel& matmul, const Gpu& gpu) {
  const bool decodes = is_quantised(matmul.rhs.dtype);
  const std::int64_t run = decodes ? 2 : 1;
  const std::int64_t all_tiles = ceil_div(matmul.n(), tile_columns);
  const std::int64_t runs = ceil_div(matmul.k(), round_length * run);
  const std::int64_t tiles =
      std::max<std::int64_t>(std::min({ceil_div(matmul.batch() * all_tiles, gpu.multiprocessors()),
                                       max_loads / (runs * run * matmul.parts),
                                       few_row_threads / (tile_columns * row_capacity(matmul)),
                                       std::int64_t{4} / matmul.parts}),
                             1);
  // Quantised weights wait in shared memory, and are decoded a run at a time.
  const std::int64_t trips = decodes ? runs : ceil_div(runs, max_loads / (tiles * matmul.parts));
  return {tiles, ceil_div(runs, trips) * run, matmul.batch() * ceil_div(all_tiles, tiles)};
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
      matmul.parts * few_row_tiling(matmul, gpu).tiles * tile_columns * (row_bytes + padding);
  const bool copies = bytes <= gpu.shared_memory_bytes() - static_shared_limit &&
                      ((matmul.parts == 1 && !matmul.choices) || matmul.n() * row_bytes % 16 == 0);
  if (copies) kernel.shared_bytes = bytes;
  return fmt::format(R"(using Stored = {};
constexpr int row_bytes = {}, row_padding = {};
constexpr bool copies_rows = {};
{})",
                     type_name(matmul.rhs.dtype), row_bytes, padding, copies,
                     kernel_text::quantised_weights);
}

}  // namespace

bool suits_few_row_matmul(const MatmulKernel& matmul, const Gpu& gpu) {
  return matmul.m() <= max_few_rows && suits_few_row_matmul_but_for_rows(matmul, gpu);
}

bool suits_few_row_matmul_but_for_rows(const MatmulKernel& matmul, const Gpu& gpu) {
  const DType dtype = matmul.lhs.dtype;
  // Its other sizes are in its source.
  if (matmul.rhs.dim(1).varies() || matmul.rhs.dim(2).varies() ||
      (takes_rows_as_argument(matmul) && matmul.prologue)) {
    return false;
  }
  if (!has_few_batches(matmul) || !is_plain_half(matmul.lhs, dtype) ||
      !(is_plain_quantised(matmul.rhs) || is_plain_half(matmul.rhs, dtype))) {
    return false;
  }
  return !matmul.prologue ||
         (matmul.m() * lhs_stride(matmul) <= max_staged_elements &&
          few_row_tiling(matmul, gpu).blocks <= max_prologue_waves * gpu.multiprocessors());
}

GeneratedKernel generate_few_row_matmul(const MatmulKernel& matmul,
                                        const Surroundings& surroundings) {
  const FewRowTiling tiling = few_row_tiling(matmul, surroundings.gpu);
  GeneratedKernel kernel{.name = "few_row_matmul",
                         .rows = matmul.m(),
                         .blocks = tiling.blocks,
                         .threads = few_row_threads};
  kernel.source = write_few_rows(matmul, kernel);
  kernel.source +=
      fmt::format(R"(constexpr int tiles = {}, warps = {}, rounds = {};
constexpr bool weights_are_fixed = {}, rows_vary = {};
{}{})",
                  tiling.tiles, few_row_warps, tiling.rounds, surroundings.is_fixed(matmul.rhs),
                  takes_rows_as_argument(matmul), write_weights(matmul, surroundings.gpu, kernel),
                  kernel_text::few_row_matmul);
  return kernel;
}

}  // namespace warploom::cuda
