#include "backends/cpu/region.h"

#include <algorithm>

#include "backends/cpu/column_reduction.h"
#include "backends/cpu/domains.h"
#include "backends/cpu/evaluator.h"

namespace warploom::cpu {
namespace {

using compile::Expr;

/// Elements times steps: less work than this is not worth handing to another thread.
constexpr std::int64_t least_region_work = 1 << 16;
constexpr std::int64_t region_tasks_per_thread = 8;
/// A larger window takes a few columns at a time, so that its lines stay in the L2 cache.
constexpr std::size_t most_small_taps = 16;

/// About as many plain steps as take as long.
std::int64_t cost_of(const Step& step) {
  return (step.curve == Curve::none ? 1 : 6) + std::ssize(step.links) +
         std::ssize(step.taps.offsets) / 2;
}

void describe_panels(ExprPlan& plan, const compile::Program& program, const Machine& machine) {
  for (Step& step : plan.steps) {
    if (step.kind != StepKind::load || !is_quantised(step.access.view.dtype)) continue;
    const compile::Storage& weight = program.storages[step.access.view.storage];
    if (!weight.form.packed) continue;
    step.panel_cols = machine.loops.quantised.panel_cols;
    step.panel_depth = weight.type.shape.back();
  }
}

class RegionThunk final : public Thunk {
 public:
  RegionThunk(const Expr& expr, const compile::Program& program, const Machine& machine)
      : loops_(machine.loops.region),
        plan_(plan_expr(expr, expr.cols, loops_)),
        rows_(expr.rows),
        cols_(expr.cols) {
    describe_panels(plan_, program, machine);
    std::int64_t row_work = 0;
    for (const Pass& pass : plan_.passes) {
      for (int i = pass.begin; i < pass.end; ++i) row_work += pass.width * cost_of(plan_.steps[i]);
    }
    const std::int64_t tasks = std::clamp<std::int64_t>(rows_ * row_work / least_region_work, 1,
                                                        machine.threads * region_tasks_per_thread);
    task_rows_ = round_up(ceil_div(rows_, tasks), plan_.tile_rows);
    // A row that is reduced cannot be shared, as its store may lie on top of its loads.
    const std::int64_t across = expr.has_reductions() ? 1 : tasks / ceil_div(rows_, task_rows_);
    task_cols_ = round_up(ceil_div(cols_, across), plan_.tile_cols);
    const auto is_tall = [](const Step& step) {
      return step.taps.offsets.size() > most_small_taps;
    };
    if (!expr.has_reductions() && std::ranges::any_of(plan_.steps, is_tall)) {
      task_cols_ = std::min(task_cols_, 2 * plan_.tile_cols);
    }
  }

  std::size_t thread_workspace_bytes() const override { return plan_.workspace_bytes; }

  bool run(const Frame& frame) const override {
    const std::int64_t across = ceil_div(cols_, task_cols_);
    const std::int64_t tasks = ceil_div(rows_, task_rows_) * across;
    return frame.run_checked(tasks, [&](std::int64_t task, std::byte* workspace) {
      const std::int64_t row = task / across * task_rows_;
      const std::int64_t col = task % across * task_cols_;
      const Tile block{row, std::min(task_rows_, rows_ - row), col,
                       std::min(task_cols_, cols_ - col)};
      return Evaluator(plan_, loops_, frame, workspace).run(block);
    });
  }

 private:
  const RegionLoops& loops_;
  ExprPlan plan_;
  std::int64_t rows_;
  std::int64_t cols_;
  std::int64_t task_rows_ = 0;
  std::int64_t task_cols_ = 0;
};

}  // namespace

std::unique_ptr<Thunk> plan_region(const compile::RegionKernel& kernel,
                                   const compile::Program& program, const Machine& machine) {
  const Expr expr = with_adjacent_rows_last(kernel.expr);
  if (std::unique_ptr<Thunk> thunk = plan_column_reduction(expr, machine)) return thunk;
  return std::make_unique<RegionThunk>(with_best_domain(expr), program, machine);
}

}  // namespace warploom::cpu
