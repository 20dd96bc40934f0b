#include "ir/threshold.h"

#include <algorithm>

#include "backends/gpu_common/planners.h"

namespace warploom::gpu {

LaunchPlan plan_threshold(const RoutineKernel& kernel) {
  using ir::Threshold;
  constexpr std::int64_t rounds = 4, least_share = 4096, plenty_of_groups = 1024, most_shares = 32;
  const View &keys = *kernel.inputs[Threshold::keys], &result = kernel.results[0];
  const std::optional<View>& weights = kernel.inputs[Threshold::weights];
  const std::int64_t rows = keys.size(0), n = keys.size(1);
  const std::int64_t shares =
      std::min({ceil_div(n, least_share), ceil_div(plenty_of_groups, rows), most_shares});
  LaunchPlan plan{"threshold"};
  const View sums = plan.scratch(DType::i32, rounds * rows * shares * group_threads);
  const View progress = plan.scratch(DType::i32, rounds * rows * 2);
  for (std::int64_t round = 0; round <= rounds; ++round) {
    plan.launches.push_back(
        {.name = "threshold",
         .source = fmt::format("#define WEIGHTED {:d}\n{}{}", weights.has_value(),
                               kernel_text::float_order, kernel_text::threshold),
         .arrays = {{"keys", keys},
                    {"weights", weights.value_or(keys)},
                    {"targets", *kernel.inputs[Threshold::targets]},
                    {"sums", sums},
                    {"progress", progress},
                    {"result", result}},
         .sizes = {{"batch", rows}, {"n", n}, {"shares", shares}, {"digits_known", round}},
         .threads = rows * shares * group_threads,
         .trips = ceil_div(n, shares * group_threads) + shares + 64});
  }
  return plan;
}

}  // namespace warploom::gpu
