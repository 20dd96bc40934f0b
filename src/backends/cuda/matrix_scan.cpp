#include "backends/cuda/matrix_scan.h"

#include <fmt/format.h>
#include <kernel_text.h>

#include <array>

#include "base/arithmetic.h"
#include "ir/routine.h"

namespace warploom::cuda {
namespace {

using ir::MatrixScan;

constexpr int scan_threads = 128, team = 8;
constexpr std::int64_t max_scan_features = 512;

}  // namespace

bool suits_matrix_scan(const compile::RoutineKernel& routine) {
  return dynamic_cast<const MatrixScan*>(routine.op.get()) != nullptr &&
         routine.results[0].size(2) <= max_scan_features;
}

GeneratedKernel generate_matrix_scan(const compile::RoutineKernel& routine) {
  const auto& op = static_cast<const MatrixScan&>(*routine.op);
  const compile::View &matrices = routine.results[0], &output = routine.results[1];
  GeneratedKernel kernel{.name = "matrix_scan",
                         .rows = output.size(1),
                         .blocks = routine.inputs[MatrixScan::starts].value_or(output).size(0) *
                                   output.size(2) * ceil_div(output.size(3), scan_threads / team),
                         .threads = scan_threads,
                         .may_start_early = output.size(1) == 1};
  kernel.source = fmt::format(
      R"(constexpr int threads = {}, team = {}, heads = {}, groups = {}, d = {}, e = {};
constexpr bool is_delta_rule = {}, in_place = {};
i64 slot_count(const Args& args) {{ return {}; }}
)",
      scan_threads, team, matrices.size(1), routine.inputs[MatrixScan::keys]->size(2),
      matrices.size(2), matrices.size(3), op.is_delta_rule, op.in_place,
      kernel.size(matrices.dim(0), "i64"));

  const auto add = [&](std::string_view name, std::string_view type,
                       const std::optional<compile::View>& view) {
    kernel.source += fmt::format(
        "{}* {}_of(const Args& args) {{ return {}; }}\n", type, name,
        view ? fmt::format("args.operand<{}>({})", type, kernel.operands.size()) : "nullptr");
    if (view) kernel.operands.push_back(*view);
  };
  constexpr std::array names{"state", "queries", "keys",  "values", "log_decay",
                             "rate",  "lengths", "slots", "resume", "starts"};
  for (std::size_t i = 0; i < names.size(); ++i) {
    add(names.at(i), i < MatrixScan::lengths ? "f32" : "i32", routine.inputs[i]);
  }
  add("last_state", "f32", matrices);
  add("output", "f32", output);
  kernel.source += kernel_text::matrix_scan;
  return kernel;
}

}  // namespace warploom::cuda
