#include "backends/vulkan/routines.h"

#include <algorithm>

#include "backends/vulkan/memory.h"

namespace warploom::vulkan {
namespace {

/// What the shared kernels need beyond the prelude.
constexpr std::string_view dialect = R"(#define SHARED(Type, name, count) shared Type name[count]
vec2 turn(float fraction) {
  const float angle = 6.28318530718 * (fraction - roundEven(fraction));
  return vec2(op_cos(angle), op_sin(angle));
})";

}  // namespace

bool suits_routine(const compile::RoutineKernel& routine, const Limits& limits) {
  const std::optional<gpu::LaunchPlan> plan = gpu::plan_routine(routine);
  const auto ends = [&](const gpu::Launch& launch) {
    return launch.trips <= limits.loop_trips.value_or(launch.trips);
  };
  return plan && !Paging(limits).is_paged(plan->workspace_bytes) &&
         std::ranges::all_of(plan->launches, ends);
}

std::vector<Shader> generate_routine(const compile::RoutineKernel& routine,
                                     const Surroundings& surroundings) {
  const gpu::LaunchPlan plan = *gpu::plan_routine(routine);
  std::vector<Shader> shaders;
  for (const gpu::Launch& launch : plan.launches) {
    ShaderWriter out(surroundings, gpu::group_threads);
    out.reach(launch.reach());
    for (const auto& [name, view] : launch.arrays) out.add_array(name, view);
    for (const auto& [name, value] : launch.sizes) out.add_size(name, value);
    out.add(dialect);
    out.add(launch.source);
    shaders.push_back(out.finish(launch.groups()));
    shaders.back().workspace_bytes = plan.workspace_bytes;
  }
  return shaders;
}

}  // namespace warploom::vulkan
