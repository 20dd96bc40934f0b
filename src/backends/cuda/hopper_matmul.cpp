#include <kernel_text.h>

#include <algorithm>

#include "backends/cuda/expr_writer.h"
#include "backends/cuda/fusable_matmuls.h"
#include "backends/cuda/generators.h"
#include "backends/cuda/hopper_tiling.h"
#include "backends/cuda/wgmma.h"
#include "base/arithmetic.h"
#include "ir/polynomial.h"

namespace warploom::cuda {
namespace {

using namespace compile;

constexpr int hopper_threads = 384;
constexpr int max_matmul_stages = 8;

// Rows of tiles that are worked through together; about the side of a square of running tiles.
constexpr int band_rows = 1536;

// Below this the problem is too small for these tiles, and a library that splits k does better.
constexpr double min_efficiency = 0.25;

TensorMap lhs_map(const MatmulKernel& matmul, const MatmulGeometry& geometry,
                  const HopperTiling& tiling) {
  const int places = tiling.box_places / (tiling.shared == SharedOperand::lhs ? 2 : 1);
  return {matmul.lhs,
          {geometry.k_run, geometry.k_runs, geometry.places, geometry.lines, geometry.planes},
          {step_length(matmul), 1, places, tiling.box_lines, 1}};
}

/// Row 8j + 2q + e of a group in shared memory is row lanes * q + 2j + e of the operand.
TensorMap rhs_map(const MatmulKernel& matmul, const MatmulGeometry& geometry,
                  const HopperTiling& tiling) {
  const std::int64_t stride = matmul.rhs.layout.axes[1].stride();
  const int group = geometry.column_group(), lanes = geometry.lanes;
  const Run k{matmul.k(), 1}, groups{matmul.batch() * matmul.rhs.size(1) / group, group * stride};
  const int box_groups = tiling.columns / tiling.rhs_pieces(matmul) / group;
  if (group == 1)
    return {matmul.rhs, {k, {}, {}, {}, groups}, {step_length(matmul), 1, 1, 1, box_groups}};
  return {matmul.rhs,
          {k, {2, stride}, {4, lanes * stride}, {lanes / 2, 2 * stride}, groups},
          {step_length(matmul), 2, 4, lanes / 2, box_groups}};
}

std::int64_t count_loads(const Expr& epilogue, bool vary_by_row) {
  return std::ranges::count_if(epilogue.instrs, [&](const Instr& instr) {
    return instr.kind == InstrKind::load && instr.width > 1 &&
           instr.access.rows().is_broadcast() != vary_by_row;
  });
}

std::string write_constants(const MatmulKernel& matmul, const MatmulGeometry& geometry,
                            const HopperTiling& tiling, int stages) {
  const bool shares_rhs = tiling.shared == SharedOperand::rhs;
  return fmt::format(
      R"(using Index = {};
constexpr int n = {}, parts = {};
constexpr int k_runs = {}, run_length = {}, step_length = {}, steps_per_run = {};
constexpr int rhs_rows_per_plane = {}, rhs_group = {}, epilogue_lanes = {};
constexpr int box_lines = {}, box_places = {}, tile_columns = {}, stages = {};
constexpr int column_units = {}, band = {};
constexpr bool takes_turns = {}, shares_lhs = {}, shares_rhs = {};
#define CLUSTER {}
)",
      index_type(matmul.epilogue), matmul.n(), matmul.parts, geometry.k_runs.size,
      geometry.k_run.size, step_length(matmul), ceil_div(geometry.k_run.size, step_length(matmul)),
      matmul.batch() > 1 ? matmul.rhs.size(1) : 0, geometry.column_group(), geometry.lanes,
      tiling.box_lines, tiling.box_places, tiling.columns, stages, tiling.column_units,
      band_rows / tiling.rows() / (shares_rhs ? 2 : 1), tiling.takes_turns,
      tiling.shared == SharedOperand::lhs, shares_rhs,
      tiling.cluster() > 1 ? "__cluster_dims__(2, 1, 1)" : "");
}

std::string write_row_counts(const MatmulGeometry& geometry, const HopperTiling& tiling,
                             GeneratedKernel& kernel) {
  const Dim units =
      geometry.rows_vary() ? ir::Polynomial::varying(tiling.row_units) : Dim(tiling.row_units);
  std::string code;
  for (const auto& [name, size] : {std::pair{"planes", geometry.planes.size},
                                   {"lines", geometry.lines.size},
                                   {"places", geometry.places.size},
                                   {"row_units", units}}) {
    code += fmt::format("__forceinline__ int {}(const Args& args) {{ return {}; }}\n", name,
                        kernel.size(size, "int"));
  }
  return code;
}

}  // namespace

bool suits_hopper_matmul(const MatmulKernel& matmul, const Gpu& gpu) {
  const DType dtype = matmul.lhs.dtype;
  if (gpu.architecture() != 90 || matmul.prologue || dtype != matmul.rhs.dtype ||
      dtype == DType::f32) {
    return false;
  }
  const std::optional<MatmulGeometry> geometry = geometry_of(matmul);
  if (!geometry) return false;
  if (dtype == DType::fp8 || overlaps_itself(matmul.lhs)) return true;
  return matmul.lhs.layout.is_simple() &&
         (geometry->rows_vary() || is_shallow(matmul) ||
          choose_tiling(matmul, *geometry, gpu).efficiency >= min_efficiency);
}

std::string describe_hopper_matmul(const MatmulKernel& matmul, const Gpu& gpu) {
  const HopperTiling tiling = choose_tiling(matmul, geometry_of(matmul).value(), gpu);
  return fmt::format("cuda wgmma {}x{}{}{}", tiling.rows(), tiling.columns,
                     tiling.takes_turns ? " in turns" : "",
                     tiling.shared == SharedOperand::lhs   ? ", paired across"
                     : tiling.shared == SharedOperand::rhs ? ", paired down"
                                                           : "");
}

GeneratedKernel generate_hopper_matmul(const MatmulKernel& matmul, const Gpu& gpu) {
  const MatmulGeometry geometry = geometry_of(matmul).value();
  const HopperTiling tiling = choose_tiling(matmul, geometry, gpu);
  const int stage_bytes = tiling.stage_bytes() + barrier_bytes;
  const int stages = std::min(gpu.shared_memory_bytes() / stage_bytes, max_matmul_stages);
  const std::int64_t clusters = std::min<std::int64_t>(tiling.row_units * tiling.column_units,
                                                       gpu.multiprocessors() / tiling.cluster());
  GeneratedKernel kernel{
      .name = "hopper_matmul",
      .tensor_maps = {lhs_map(matmul, geometry, tiling), rhs_map(matmul, geometry, tiling)},
      .blocks = clusters * tiling.cluster(),
      .threads = hopper_threads,
      .shared_bytes = static_cast<std::size_t>(stages * stage_bytes)};
  const std::string prefetches = ExprWriter(matmul.epilogue, 1, kernel).prefetches();
  kernel.source = fmt::format(
      R"({}{}
constexpr int row_loads = {}, column_loads = {};
__forceinline__ void prefetch_epilogue(const Args& args, Index r, Index c) {{
{}}}
__forceinline__ auto begin_epilogue(const Args& args, Index r, Index c, bool active, int shift) {{
{}}}
{}{})",
      write_constants(matmul, geometry, tiling, stages) +
          write_row_counts(geometry, tiling, kernel),
      write_wgmma("multiply", matmul.lhs.dtype, tiling.columns, WgmmaForm::shared),
      count_loads(matmul.epilogue, true), count_loads(matmul.epilogue, false), prefetches,
      ExprWriter(matmul.epilogue, geometry.lanes, kernel).epilogue(), kernel_text::hopper,
      kernel_text::hopper_matmul);
  return kernel;
}

}  // namespace warploom::cuda
