#pragma once

// How kernels/hopper_matmul.cuh sees a matmul, and how it is cut into tiles.

#include <optional>

#include "backends/cuda/driver.h"

namespace warploom::cuda {

/// The left operand as the copy engine walks it. A plain matrix is one line of places.
struct MatmulGeometry {
  compile::Run planes, lines, places;
  compile::Run k_runs, k_run;

  /// Consecutive columns that a thread finishes at a time.
  int lanes = 1;

  bool rows_vary() const {
    return planes.size.varies() || lines.size.varies() || places.size.varies();
  }

  /// The columns among which rows of the right operand are reordered.
  int column_group() const { return lanes > 2 ? 4 * lanes : 1; }
};

/// Absent if the copy engine cannot read the operands.
std::optional<MatmulGeometry> geometry_of(const compile::MatmulKernel& matmul);

enum class SharedOperand { none, lhs, rhs };

struct HopperTiling {
  static constexpr int row_bytes = 128;

  int box_places = 0, box_lines = 0;
  int columns = 0;  ///< Of all parts together.
  bool takes_turns = false;
  SharedOperand shared = SharedOperand::none;

  /// Tiles, or pairs of tiles, along each axis.
  std::int64_t row_units = 0, column_units = 0;
  /// The share of the tensor cores' peak that this is expected to reach.
  double efficiency = 0;

  int rows() const { return box_places * box_lines; }
  int cluster() const { return shared == SharedOperand::none ? 1 : 2; }
  int stage_bytes() const { return (rows() + columns) * row_bytes; }

  /// The copies that bring one stage of the right operand.
  int rhs_pieces(const compile::MatmulKernel& matmul) const {
    return shared == SharedOperand::rhs ? 2 : matmul.parts;
  }
};

/// How much of k one stage holds.
int step_length(const compile::MatmulKernel& matmul);

/// The fastest by a model of the kernel's costs, so the same on every run.
HopperTiling choose_tiling(const compile::MatmulKernel& matmul, const MatmulGeometry& geometry,
                           const Gpu& gpu);

}  // namespace warploom::cuda
