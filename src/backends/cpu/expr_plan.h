#pragma once

// An expression as a list of steps over tiles. Planned once, when a program is loaded.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/chains.h"
#include "compile/kernel.h"

namespace warploom::cpu {

enum class StepKind {
  literal,
  load,
  load_bytes,  ///< This and `store_bytes` cast from or to f32, and so spare a trip through i64.
  iota,
  accumulator,
  map,
  chain,
  reduce,
  store,
  store_bytes,
  stored_chain,  ///< A chain that ends in `target`.
  fold,          ///< Reduces each column of its source; see plan_expr.
};

/// Makes one value for a tile, or stores one. A step's index names its value.
struct Step {
  StepKind kind = StepKind::map;
  DType type = DType::f32;  ///< Of the value; see buffer_type.
  bool varies = false;      ///< The value differs between the columns of a row.

  /// The steps that it reads: the operands, then the value of each of the access's subscripts.
  std::vector<int> inputs;

  MapLoop loop = nullptr;
  ir::ReduceOp reduce = ir::ReduceOp::sum;
  compile::Access access;
  /// Set if each row of the access lies in memory as loops take it, so that any tile is used in
  /// place.
  std::optional<std::int64_t> dense_row_stride;
  int part = 0;

  /// Chains and folds read `access` where it lies, if it has a storage; or else the first input.
  TapPlan taps;
  std::vector<Link> links;  ///< Their operands are steps.
  Curve curve = Curve::none;
  compile::Access target;

  /// For a load from a quantised weight that is packed: the width and depth of its panels.
  std::int64_t panel_cols = 0;
  std::int64_t panel_depth = 0;

  alignas(double) std::array<std::byte, sizeof(double)> literal{};

  /// The store that alone uses the value, which may then be computed straight into its place.
  int destination = -1;
  std::size_t buffer = 0;  ///< An offset in the workspace.

  std::span<const int> subscript_inputs() const {
    return std::span(inputs).last(access.subscripts.size());
  }
};

/// Steps that run in turn on each tile of `width` columns, from left to right.
struct Pass {
  std::int64_t width = 1;
  int begin = 0;
  int end = 0;
};

/// For each group of `tile_rows` rows, the passes run in order. There is one for each reduction,
/// others between them for values that are uniform in a row, and a last one that stores.
struct ExprPlan {
  std::int64_t tile_rows = 1;
  std::int64_t tile_cols = 1;
  std::vector<Step> steps;
  std::vector<Pass> passes;

  std::size_t values = 0;   ///< Where the workspace holds a TileValue for each step.
  std::size_t offsets = 0;  ///< Where it has room for the offsets of a tile's row, or two columns.
  std::size_t workspace_bytes = 0;
};

/// Lays out the workspace of a plan whose steps and passes are complete.
void assign_buffers(ExprPlan& plan);

/// `max_cols` is the most columns that will be stored in one go. With `fold`, the one store's value
/// is not stored, but reduced down the columns of each block.
ExprPlan plan_expr(const compile::Expr& expr, std::int64_t max_cols, const RegionLoops& loops,
                   std::optional<ir::ReduceOp> fold = {});

}  // namespace warploom::cpu
