#include <algorithm>
#include <map>

#include "backends/cpu/expr_plan.h"
#include "backends/cpu/thunk.h"

namespace warploom::cpu {
namespace {

constexpr int never = -1;

/// The step after which each value's buffer is free.
std::vector<int> last_uses(const ExprPlan& plan) {
  std::vector<int> last(plan.steps.size(), never);
  for (const Pass& pass : plan.passes) {
    for (int i = pass.begin; i < pass.end; ++i) {
      // A value from an earlier pass is needed again for each tile of this one.
      const bool repeats = pass.width > plan.tile_cols;
      for (const int input : plan.steps[i].inputs) {
        last[input] = repeats && input < pass.begin ? pass.end - 1 : i;
      }
    }
  }
  return last;
}

}  // namespace

void assign_buffers(ExprPlan& plan) {
  WorkspacePlan workspace;
  plan.values = workspace.reserve<TileValue>(std::ssize(plan.steps));
  plan.offsets = workspace.reserve<std::int64_t>(std::max(plan.tile_cols, 2 * plan.tile_rows));
  const auto bytes_of = [&](const Step& step) -> std::int64_t {
    if (step.kind == StepKind::literal || step.kind >= StepKind::store) return 0;
    return plan.tile_rows * (step.varies ? plan.tile_cols : 1) * element_bytes(step.type);
  };
  const std::vector<int> last = last_uses(plan);
  std::vector<std::vector<int>> dying(plan.steps.size());
  std::map<std::int64_t, std::vector<std::size_t>> spare;
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    Step& step = plan.steps[i];
    std::vector<std::size_t>& fitting = spare[bytes_of(step)];
    // A reduction's result builds up from tile to tile, so no other step of its pass may share
    // it.
    if (fitting.empty() || step.kind == StepKind::reduce) {
      fitting.push_back(workspace.reserve<std::byte>(bytes_of(step)));
    }
    step.buffer = fitting.back();
    fitting.pop_back();
    if (last[i] != never) dying[last[i]].push_back(static_cast<int>(i));
    for (const int dead : dying[i]) {
      spare[bytes_of(plan.steps[dead])].push_back(plan.steps[dead].buffer);
    }
  }
  plan.workspace_bytes = workspace.bytes();
}

}  // namespace warploom::cpu
