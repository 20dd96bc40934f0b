// The region is turned, so that the rows that it reduces lie side by side in the lanes of vectors.
// Each reduction is then a round in which tasks fold tiles down their columns. Later rounds read
// its results as an epilogue reads a matmul's.

#include "backends/cpu/column_reduction.h"

#include <algorithm>

#include "backends/cpu/domains.h"
#include "backends/cpu/evaluator.h"
#include "compile/expr.h"

namespace warploom::cpu {
namespace {

using compile::Expr;
using compile::Instr;
using compile::InstrKind;

constexpr std::int64_t most_task_cols = 512;
/// It does not depend on the threads, so that sums do not.
constexpr std::int64_t task_elements = 1 << 15;

class ColumnReductionThunk final : public Thunk {
 public:
  ColumnReductionThunk(const Expr& expr, std::int64_t adjacent, const Machine& machine)
      : loops_(machine.loops.region),
        results_(expr.rows),
        adjacent_(adjacent),
        task_cols_(even_piece(adjacent, most_task_cols, 16)) {
    Expr rest = expr;
    for (Instr& instr : rest.instrs) {
      if (instr.kind != InstrKind::reduce) continue;
      const Instr reduction = instr;
      instr = {.kind = InstrKind::accumulator, .part = static_cast<int>(rounds_.size())};
      const compile::View nowhere{.layout = compile::Layout::dense({results_, reduction.extent})};
      add_round({rest.rows, reduction.extent, rest.instrs, {{{nowhere}, reduction.args[0]}}},
                reduction.reduce);
    }
    add_round(std::move(rest), std::nullopt);
  }

  std::size_t thread_workspace_bytes() const override { return thread_bytes_; }
  std::size_t shared_workspace_bytes() const override { return parts_ * results_ * sizeof(float); }

  bool run(const Frame& frame) const override {
    auto* results = part_at<float>(frame.shared_workspace, 0);
    float* own = results;
    for (const Round& round : rounds_) {
      if (!run_round(frame, round, results, own)) return false;
      if (round.op && round.pieces > 1) join_pieces(round, own);
      own += results_;
    }
    return true;
  }

 private:
  /// The last one stores, and has no `op`.
  struct Round {
    ExprPlan plan;
    std::optional<ir::ReduceOp> op;
    std::int64_t extent, piece_rows, pieces;
    std::vector<std::int64_t> piece_offsets;
  };

  void add_round(Expr expr, std::optional<ir::ReduceOp> op) {
    const std::int64_t extent = expr.cols;
    // One thread joins the pieces, so together they are no more than a task.
    const std::int64_t most_rows =
        std::max(task_elements / task_cols_, op ? extent * results_ / task_elements : 0);
    const std::int64_t piece_rows = even_piece(extent, most_rows, chain_rows);
    Round round{
        plan_expr(turned(compile::tidy(std::move(expr)), adjacent_), task_cols_, loops_, op), op,
        extent, piece_rows, ceil_div(extent, piece_rows)};
    for (std::int64_t i = 0; op && i < round.pieces; ++i)
      round.piece_offsets.push_back(i * results_);
    // The pieces follow the results of earlier rounds, and are joined into the first of them.
    parts_ = std::max(parts_, rounds_.size() + round.piece_offsets.size());
    thread_bytes_ = std::max(thread_bytes_, round.plan.workspace_bytes);
    rounds_.push_back(std::move(round));
  }

  bool run_round(const Frame& frame, const Round& round, const float* results, float* own) const {
    const std::int64_t across = ceil_div(adjacent_, task_cols_);
    const std::int64_t blocks = results_ / adjacent_ * round.pieces * across;
    const std::int64_t each = std::max<std::int64_t>(task_elements / task_cols_ / round.extent, 1);
    return frame.run_checked(ceil_div(blocks, each), [&](std::int64_t task, std::byte* workspace) {
      Evaluator evaluator(round.plan, loops_, frame, workspace);
      for (std::int64_t i = task * each; i < std::min(blocks, (task + 1) * each); ++i) {
        const std::int64_t outer = i / across / round.pieces, piece = i / across % round.pieces;
        const std::int64_t row = piece * round.piece_rows, col = i % across * task_cols_;
        const std::int64_t first = outer * adjacent_ + col;
        const Tile block{outer * round.extent + row, std::min(round.piece_rows, round.extent - row),
                         col, std::min(task_cols_, adjacent_ - col)};
        float* folded = round.op ? own + piece * results_ + first : nullptr;
        if (!evaluator.run(block, {results + first, 0, results_, folded})) return false;
      }
      return true;
    });
  }

  void join_pieces(const Round& round, float* pieces) const {
    loops_.chain({.rows = 1,
                  .cols = results_,
                  .source = {pieces},
                  .taps = {tap_op_for(round.op.value()), round.piece_offsets},
                  .out = {pieces}});
  }

  const RegionLoops& loops_;
  std::int64_t results_;  ///< Of each reduction.
  std::int64_t adjacent_;
  std::int64_t task_cols_;
  std::vector<Round> rounds_;
  std::size_t parts_ = 0;
  std::size_t thread_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Thunk> plan_column_reduction(const Expr& expr, const Machine& machine) {
  const auto needs_rows = [](const Instr& instr) {
    const bool is_f32 = is_float(instr.dtype) && instr.dtype != DType::f64;
    return (instr.kind == InstrKind::reduce && !is_f32) || is_quantised(instr.access.view.dtype);
  };
  if (!expr.has_reductions() || std::ranges::any_of(expr.instrs, needs_rows)) return nullptr;
  const std::int64_t adjacent = adjacent_rows(expr);
  return adjacent > 0 ? std::make_unique<ColumnReductionThunk>(expr, adjacent, machine) : nullptr;
}

}  // namespace warploom::cpu
