#include <array>

#include "backends/gpu_common/planners.h"

namespace warploom::gpu {
namespace {

constexpr std::int64_t chunk_size = 16, longest_single = 32;

std::string source_of(const ir::PrefixScan& op, DType dtype) {
  constexpr std::array functions{"op_add", "op_mul", "op_min", "op_max", "log_add_exp"};
  constexpr std::array of_floats{"0.0f", "1.0f", "INFINITY", "-INFINITY", "-INFINITY"};
  constexpr std::array of_integers{"0l", "1l", "0x7FFFFFFFFFFFFFFFl", "~0x7FFFFFFFFFFFFFFFl", ""};
  const auto kind = static_cast<std::size_t>(op.kind);
  return fmt::format("#define Value {}\n#define combine {}\n#define NEUTRAL {}\n{}",
                     value_type(dtype), functions.at(kind),
                     (is_float(dtype) ? of_floats : of_integers).at(kind),
                     kernel_text::prefix_scan);
}

struct Level {
  View x, y;
  std::int64_t n;
  bool reverse, exclusive;
};

/// A thread takes a chunk. It starts from the scan of the chunks' totals, which is the next level.
void add_scan(LaunchPlan& plan, const std::string& source, std::int64_t outer, std::int64_t inner,
              const Level& level) {
  const std::int64_t chunk = level.n <= longest_single ? level.n : chunk_size;
  const std::int64_t chunks = ceil_div(level.n, chunk), threads = outer * chunks * inner;
  const View totals = plan.scratch(level.y.dtype, chunks > 1 ? threads : 0);
  const auto add = [&](bool only_totals) {
    plan.launches.push_back(
        {.name = "prefix_scan",
         .source = source,
         .arrays = {{"source", level.x}, {"totals", totals}, {"result", level.y}},
         .sizes = {{"outer", outer},
                   {"n", level.n},
                   {"inner", inner},
                   {"chunk", chunk},
                   {"chunks", chunks},
                   {"reverse", level.reverse},
                   {"exclusive", level.exclusive},
                   {"only_totals", only_totals}},
         .threads = threads,
         .trips = chunk});
  };
  if (chunks > 1) {
    add(true);
    add_scan(plan, source, outer, inner, {totals, totals, chunks, false, true});
  }
  add(false);
}

}  // namespace

LaunchPlan plan_prefix_scan(const ir::PrefixScan& op, const RoutineKernel& kernel) {
  LaunchPlan plan{"prefix scan"};
  const View& y = kernel.results[0];
  add_scan(plan, source_of(op, y.dtype), y.size(0), y.size(2),
           {*kernel.inputs[0], y, y.size(1), op.reverse, op.exclusive});
  return plan;
}

}  // namespace warploom::gpu
