#include "backends/cuda/streamed_tiling.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "backends/cuda/wgmma.h"
#include "base/arithmetic.h"

namespace warploom::cuda {
namespace {

using compile::MatmulKernel;

constexpr std::int64_t max_splits = 8;
constexpr std::int64_t multiprocessor_registers = 1 << 16, most_registers = 232;

// A producer that gathers rows keeps their addresses.
constexpr std::int64_t gathering_registers = 40;

// What the system keeps of shared memory for each block.
constexpr std::int64_t reserved_bytes = 1024;

std::int64_t bytes_of(DType dtype, std::int64_t values) {
  return static_cast<std::int64_t>(TensorType{dtype, {values}}.bytes());
}

/// Gives the rings as many stages as the block's share of a multiprocessor holds.
bool fit(StreamedTiling& t, const WeightChunk& chunk, const Gpu& gpu) {
  const bool is_hopper = gpu.architecture() == 90;
  const std::int64_t teams = t.warps / 4, producers = is_hopper ? 1 : 0;
  const std::int64_t at_launch =
      multiprocessor_registers / (128 * (teams + producers) * t.resident_blocks) / 8 * 8;
  t.registers = std::min(at_launch + producers * (at_launch - t.producer_registers) / teams / 8 * 8,
                         most_registers);
  // The assembler wants room for a product's operands before the producer gives up its registers.
  if (t.rows / 2 + 40 > at_launch || t.rows / 2 + 64 > t.registers) return false;
  const std::int64_t room =
      (gpu.shared_memory_bytes() + reserved_bytes) / t.resident_blocks - reserved_bytes;
  const auto fits_with = [&](std::int64_t stages, std::int64_t weight_stages) {
    const std::int64_t offset = stages * (t.rows * 128 + barrier_bytes);
    const std::int64_t bytes =
        std::max(offset + weight_stages * 16 * t.warps * chunk.copied_stride(),
                 4 * t.rows * (16 * t.warps + 4));
    if (bytes > room) return false;
    t.stages = stages, t.weight_stages = weight_stages, t.weights_offset = offset,
    t.shared_bytes = bytes;
    return true;
  };
  if (!is_hopper) return fits_with(3, 3) || fits_with(3, 2);
  if (!fits_with(3, 2)) return false;
  while ((t.stages < 2 * t.weight_stages && fits_with(t.stages + 1, t.weight_stages)) ||
         (t.weight_stages < 4 && fits_with(t.stages, t.weight_stages + 1))) {
  }
  return true;
}

/// In cycles of one multiprocessor. The constants are fitted to an H200.
double cost_of(const StreamedTiling& t, const MatmulKernel& matmul, std::int64_t row_tiles,
               const WeightChunk& chunk, const Gpu& gpu) {
  constexpr double bytes_per_cycle = 32, least_step = 380, start = 3500, merge = 700;
  const auto teams = static_cast<double>(t.warps) / 4, rows = static_cast<double>(t.rows);
  const double decoding = is_quantised(matmul.rhs.dtype) ? 200 : 25;
  const double products = (gpu.architecture() == 90 ? 2.2 : 8) * rows;
  const std::int64_t step_bytes = chunk.bytes / chunk.steps;
  const double reading = 64 * static_cast<double>(step_bytes) / bytes_per_cycle;
  // Each block fetches the activations from L2 for itself.
  const double busy = std::max(teams * std::max({products, decoding, reading}), 3 * rows);
  const auto steps =
      static_cast<double>(ceil_div(ceil_div(matmul.k() / 64, chunk.steps), t.splits) * chunk.steps);
  // A cluster lies within one group of multiprocessors. Those have up to 18, and some under 16.
  const std::int64_t in_group = 16 * t.resident_blocks;
  const std::int64_t places =
      t.splits <= 2 ? gpu.multiprocessors() * t.resident_blocks
                    : std::max(gpu.multiprocessors() / 18, 1) * (in_group - in_group % t.splits);
  const std::int64_t blocks = t.blocks(matmul, row_tiles);
  const auto wave = [&](std::int64_t count) {
    const auto together = static_cast<double>(ceil_div(count * t.resident_blocks, places));
    return steps * std::max(together * busy, least_step) + start + 14 * rows * teams * together +
           (merge + 4 * rows * teams) * std::log2(static_cast<double>(t.splits)) +
           (t.splits > 5 ? 3 * merge : 0);
  };
  const std::int64_t full_waves = blocks / places;
  return static_cast<double>(full_waves) * wave(places) +
         (blocks % places > 0 ? wave(blocks % places) : 0);
}

/// The blocks are many and short-lived, so several share a multiprocessor, and one multiplies while
/// another starts or ends.
std::optional<StreamedTiling> indexed_tiling(const MatmulKernel& matmul, const Gpu& gpu) {
  // A tile has room for more than an even share of the rows: a second would read the matrix again.
  const std::int64_t share = ceil_div(matmul.batch() * matmul.m(), matmul.rhs.size(0));
  const WeightChunk chunk(matmul.rhs);
  const std::int64_t most_rows = gpu.architecture() == 90 ? 256 : 64;
  StreamedTiling t{
      .rows = std::clamp<std::int64_t>(std::bit_ceil<std::uint64_t>(share * 3 / 2), 16, most_rows),
      .producer_registers = gathering_registers};
  for (const auto& [warps, blocks] : {std::pair{8, 2}, {4, 2}, {8, 1}, {4, 1}}) {
    t.warps = warps, t.resident_blocks = blocks;
    if (fit(t, chunk, gpu)) return t;
  }
  return std::nullopt;
}

}  // namespace

WeightChunk::WeightChunk(const compile::View& weights)
    : steps(is_quantised(weights.dtype) ? 4 : 2),
      bytes(bytes_of(weights.dtype, 64 * steps)),
      row_bytes(bytes_of(weights.dtype, weights.layout.axes[1].stride())),
      pieces(ceil_div(bytes + (bytes % 16 == 0 && row_bytes % 16 == 0 ? 0 : 14), 16)) {}

std::int64_t StreamedTiling::blocks(const MatmulKernel& matmul, std::int64_t row_tiles) const {
  return row_tiles * ceil_div(matmul.n(), 16 * warps / matmul.parts) * splits;
}

std::optional<StreamedTiling> choose_streamed_tiling(const MatmulKernel& matmul, const Gpu& gpu) {
  if (matmul.choices) return indexed_tiling(matmul, gpu);
  // Rows that vary share a few kernels.
  const std::int64_t m =
      matmul.lhs.dim(1).varies()
          ? std::clamp<std::int64_t>(std::bit_ceil<std::uint64_t>(matmul.m()), 32, 1024)
          : matmul.m();
  const WeightChunk chunk(matmul.rhs);
  const std::int64_t most_splits =
      gpu.architecture() == 90 ? std::min(max_splits, ceil_div(matmul.k() / 64, chunk.steps)) : 1;
  std::optional<StreamedTiling> best;
  double least = std::numeric_limits<double>::infinity();
  for (const std::int64_t most_rows : {256, 208, 192, 176, 128, 64}) {
    const std::int64_t rows = round_up(ceil_div(m, ceil_div(m, most_rows)), 8);
    // More blocks on a multiprocessor lose: those that start early crowd onto the few that are
    // free.
    for (const std::int64_t warps : {12, 8, 4}) {
      StreamedTiling t{.warps = warps, .rows = rows, .resident_blocks = warps == 4 ? 2 : 1};
      for (; t.splits <= most_splits && fit(t, chunk, gpu); ++t.splits) {
        if (const double cost = cost_of(t, matmul, ceil_div(m, rows), chunk, gpu); cost < least)
          least = cost, best = t;
      }
    }
  }
  return best;
}

}  // namespace warploom::cuda
