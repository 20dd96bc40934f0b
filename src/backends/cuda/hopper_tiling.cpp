#include "backends/cuda/hopper_tiling.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cuda/tensor_map.h"
#include "base/arithmetic.h"
#include "compile/expr.h"

namespace warploom::cuda {
namespace {

using namespace compile;

struct TileShape {
  int rows, columns;
  bool takes_turns;
  bool is_common = false;  ///< One of the few that serve rows that vary.
};

// A warpgroup's sums must fit in 192 registers of each thread.
constexpr std::array<TileShape, 13> tile_shapes{{{128, 256, false, true},
                                                 {256, 192, false},
                                                 {256, 160, false},
                                                 {256, 128, false},
                                                 {128, 192, true},
                                                 {128, 176, true},
                                                 {128, 160, true},
                                                 {128, 128, true, true},
                                                 {128, 192, false},
                                                 {128, 128, false},
                                                 {128, 96, true},
                                                 {128, 64, true, true},
                                                 {128, 32, true}}};

// The costs, in cycles of one multiprocessor.
constexpr double l2_bytes_per_cycle = 44;
constexpr double shared_bytes_per_cycle = 150;
constexpr double stored_bytes_per_cycle = 14;
constexpr double start_cycles = 3000;

/// The runs of an axis, with runs of size 1 in front to make up `N`.
template <std::size_t N>
std::optional<std::array<Run, N>> padded_runs(const Axis& axis) {
  if (axis.runs().size() > N) return std::nullopt;
  std::array<Run, N> runs;
  std::ranges::copy_backward(axis.runs(), runs.end());
  return runs;
}

bool is_copyable(const View& view) {
  const Axis all = view.layout.flattened();
  const auto advances = [](const Run& run) { return run.stride > 0 && run.size < (1LL << 31); };
  return moves_in_vectors(view, 16 / element_bytes(view.dtype)) &&
         std::ranges::all_of(all.runs(), advances);
}

int epilogue_lanes(const MatmulKernel& matmul) {
  const bool all_narrow = std::ranges::all_of(matmul.epilogue.stores, [](const Store& store) {
    return element_bytes(store.access.view.dtype) <= 2;
  });
  if (all_narrow && matmul.n() % 32 == 0) return 8;
  if (matmul.n() % 16 == 0) return 4;
  return matmul.n() % 2 == 0 ? 2 : 1;
}

/// The box of `rows` places that wastes least at the edges.
void choose_box(HopperTiling& tiling, int rows, const MatmulGeometry& geometry) {
  std::int64_t fewest = 0;
  for (int places = rows; places >= 8; places /= geometry.rows_vary() ? 8 : 2) {
    const std::int64_t boxes = ceil_div(geometry.places.size, places) *
                               ceil_div(geometry.lines.size, rows / places) * geometry.planes.size;
    if (fewest != 0 && boxes >= fewest) continue;
    fewest = boxes;
    tiling.box_places = places;
    tiling.box_lines = rows / places;
  }
  tiling.row_units = fewest;
}

double epilogue_cycles(const Expr& epilogue, double results) {
  double bytes = 0, instructions = 0;
  for (const Store& store : epilogue.stores) bytes += element_bytes(store.access.view.dtype);
  for (const Instr& instr : epilogue.instrs) {
    if (instr.kind == InstrKind::apply) instructions += ir::traits(instr.op).costly ? 12 : 1;
    if (instr.kind == InstrKind::load && !instr.access.rows().is_broadcast()) bytes += 2;
  }
  return results * (bytes / stored_bytes_per_cycle + instructions / 128);
}

double estimate_efficiency(const HopperTiling& tiling, const MatmulKernel& matmul,
                           const MatmulGeometry& geometry, const Gpu& gpu) {
  const auto steps = static_cast<double>(geometry.k_runs.size *
                                         ceil_div(geometry.k_run.size, step_length(matmul)));
  const double rows = tiling.rows(), columns = tiling.columns;
  const double fetched = (tiling.shared == SharedOperand::lhs ? rows / 2 : rows) +
                         (tiling.shared == SharedOperand::rhs ? columns / 2 : columns);
  const double read = rows + columns + rows + columns * rows / 64;
  const double step =
      std::max({rows * columns / 32, fetched * HopperTiling::row_bytes / l2_bytes_per_cycle,
                read * HopperTiling::row_bytes / shared_bytes_per_cycle});
  // Traffic also costs power, of which the clock is short.
  const double products = steps * (step + 0.25 * fetched);
  const double epilogue = epilogue_cycles(matmul.epilogue, rows * columns / matmul.parts);
  const double filled =
      static_cast<double>(tiling.row_units * tiling.column_units * tiling.cluster()) /
      gpu.multiprocessors();
  // In a long kernel, the power that idle multiprocessors save speeds the others up.
  const double rounds = filled > 8 ? (filled + std::ceil(filled)) / 2 : std::ceil(filled);
  const double between =
      tiling.takes_turns ? std::max(products, (products + epilogue) / 2) : products + epilogue;
  // The last epilogue is hidden by nothing, and in turns only half the threads work on it.
  const double last = products + (tiling.takes_turns ? 1.3 : 1) * epilogue;
  const double cycles = start_cycles + (rounds - 1) * between + last;
  const auto work = static_cast<double>(matmul.batch() * matmul.m() * matmul.rhs.size(1)) *
                    static_cast<double>(matmul.k()) / (32.0 * step_length(matmul));
  return work / gpu.multiprocessors() / cycles;
}

}  // namespace

int step_length(const MatmulKernel& matmul) {
  return HopperTiling::row_bytes / element_bytes(matmul.lhs.dtype);
}

std::optional<MatmulGeometry> geometry_of(const MatmulKernel& matmul) {
  const std::vector<Axis>&lhs = matmul.lhs.layout.axes, &rhs = matmul.rhs.layout.axes;
  auto rows = padded_runs<3>(lhs[1]);
  const auto k = padded_runs<2>(lhs[2]);
  if (!rows || !k || !is_copyable(matmul.lhs) || !is_copyable(matmul.rhs) ||
      !matmul.rhs.layout.is_simple() || rhs[1].dim().varies() || rhs[2].dim().varies()) {
    return std::nullopt;
  }
  if (matmul.batch() > 1) {
    const bool is_stacked = rhs[0].stride() == rhs[1].size() * rhs[1].stride();
    if (!lhs[0].is_simple() || (*rows)[0].size > 1 || !is_stacked) return std::nullopt;
    (*rows)[0] = lhs[0].runs()[0];
  }
  return MatmulGeometry{(*rows)[0], (*rows)[1], (*rows)[2],
                        (*k)[0],    (*k)[1],    epilogue_lanes(matmul)};
}

HopperTiling choose_tiling(const MatmulKernel& matmul, const MatmulGeometry& geometry,
                           const Gpu& gpu) {
  const int granule = std::max(geometry.column_group(), 8);
  HopperTiling best;
  for (const TileShape& shape : tile_shapes) {
    for (const auto shared : {SharedOperand::none, SharedOperand::rhs, SharedOperand::lhs}) {
      if (geometry.rows_vary() && (!shape.is_common || shared != SharedOperand::none)) continue;
      HopperTiling tiling{
          .columns = shape.columns, .takes_turns = shape.takes_turns, .shared = shared};
      choose_box(tiling, shape.rows, geometry);
      if (shape.columns % (tiling.rhs_pieces(matmul) * granule) != 0 ||
          (shared == SharedOperand::rhs && matmul.batch() > 1) ||
          (shared == SharedOperand::lhs && tiling.box_lines > 1)) {
        continue;
      }
      tiling.column_units = ceil_div(matmul.n(), shape.columns / matmul.parts);
      if (shared == SharedOperand::rhs) tiling.row_units = ceil_div(tiling.row_units, 2);
      if (shared == SharedOperand::lhs) tiling.column_units = ceil_div(tiling.column_units, 2);
      tiling.efficiency = estimate_efficiency(tiling, matmul, geometry, gpu);
      if (tiling.efficiency > best.efficiency) best = tiling;
    }
  }
  return best;
}

}  // namespace warploom::cuda
