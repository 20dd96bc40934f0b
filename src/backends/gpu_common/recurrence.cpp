// A launch for each token, so that the whole GPU shares the hidden weights.

#include <array>
#include <bit>

#include "backends/gpu_common/planners.h"

namespace warploom::gpu {
namespace {

using ir::Recurrence;

constexpr std::int64_t team = 32;

std::string source_of(const Recurrence& op, const RoutineKernel& kernel, std::int64_t rows) {
  std::string source = fmt::format(
      R"(#define GATES {}
#define TEAM {}u
#define ROWS {}u
#define DIRECTIONS {}u
#define REVERSED {:d}
#define RESET_FIRST {:d}
#define COUPLED {:d}
#define HAS_BIAS {:d}
#define HAS_PEEPHOLES {:d}
#define HAS_LENGTHS {:d}
#define CLIP uintBitsToFloat({}u)
)",
      op.gates(), team, rows, op.directions(), op.is_reversed(0), !op.linear_before_reset,
      op.coupled_gates, kernel.inputs[Recurrence::candidate_bias].has_value(),
      kernel.inputs[Recurrence::peepholes].has_value(),
      kernel.inputs[Recurrence::lengths].has_value(),
      std::bit_cast<std::uint32_t>(static_cast<float>(op.clip)));
  constexpr std::array functions{"op_sigmoid", "op_tanh", "relu"};
  for (std::size_t i = 0; i < op.activations.size(); ++i) {
    source += fmt::format("#define activation{} {}\n", i,
                          functions.at(static_cast<std::size_t>(op.activations.at(i))));
  }
  return source + kernel_text::recurrence;
}

}  // namespace

LaunchPlan plan_recurrence(const Recurrence& op, const RoutineKernel& kernel) {
  LaunchPlan plan{"recurrence"};
  const View &last = kernel.results[0], &y = kernel.results.back();
  const std::int64_t batch = y.size(0), tokens = y.size(1), hidden = y.size(3);
  const std::int64_t rows = batch < 3 ? 1 : 4;  // That share each load of a weight.
  const std::string source = source_of(op, kernel, rows);
  const View spare = plan.scratch(DType::f32, op.directions() * batch * hidden);
  const View gated = plan.scratch(DType::f32, op.directions() * batch * hidden);
  const View cell = op.cell == Recurrence::Cell::lstm ? kernel.results[1] : spare;
  const auto operand = [&](Recurrence::Operand i) { return kernel.inputs[i].value_or(spare); };

  View h = operand(Recurrence::initial_hidden), c = operand(Recurrence::initial_cell);
  for (std::int64_t step = 0; step < tokens; ++step) {
    const auto add = [&](bool only_resets, const View& next) {
      plan.launches.push_back(
          {.name = "recurrence",
           .source = source,
           .arrays = {{"projected", operand(Recurrence::projected)},
                      {"weights", operand(Recurrence::weight)},
                      {"bias", operand(Recurrence::candidate_bias)},
                      {"peepholes", operand(Recurrence::peepholes)},
                      {"lengths", operand(Recurrence::lengths)},
                      {"old_hidden", h},
                      {"old_cell", c},
                      {"gated", only_resets ? h : gated},
                      {"new_hidden", next},
                      {"new_cell", cell},
                      {"result", y}},
           .sizes = {{"batch", batch},
                     {"tokens", tokens},
                     {"hidden", hidden},
                     {"now", step},
                     {"has_hidden", step > 0 || kernel.inputs[Recurrence::initial_hidden]},
                     {"has_cell", step > 0 || kernel.inputs[Recurrence::initial_cell]},
                     {"only_resets", only_resets}},
           .threads = op.directions() * ceil_div(batch, rows) * hidden * team,
           .trips = 32 * (hidden / team + team)});
    };
    if (!op.linear_before_reset) add(true, gated);
    const View next = (tokens - step) % 2 == 1 ? last : spare;
    add(false, next);
    h = next;
    c = cell;
  }
  return plan;
}

}  // namespace warploom::gpu
