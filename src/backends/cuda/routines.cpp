#include "backends/cuda/routines.h"

#include <fmt/format.h>
#include <kernel_text.h>

#include <algorithm>

#include "backends/cuda/sequence.h"

namespace warploom::cuda {
namespace {

GeneratedKernel generate_launch(const gpu::Launch& launch) {
  GeneratedKernel kernel{
      .name = std::string(launch.name), .blocks = launch.groups(), .threads = gpu::group_threads};
  std::string members;
  for (const auto& [name, view] : launch.arrays) {
    members += fmt::format(
        "auto {0}(Index i) {{ return widen(args.operand<{1}>({2})[i]); }}\n"
        "void set_{0}(Index i, decltype(widen(*args.operand<{1}>(0))) x) {{ "
        "args.operand<{1}>({2})[i] = narrow<{1}>(x); }}\n",
        name, type_name(view.dtype), kernel.operands.size());
    kernel.operands.push_back(view);
  }
  for (const auto& [name, value] : launch.sizes) {
    members += fmt::format("const Index {} = args.sizes[{}];\n", name, kernel.sizes.size());
    kernel.sizes.push_back(value);
  }
  kernel.source = fmt::format(
      R"(using Index = {0};
constexpr u32 threads = {1};
{2}struct Kernel : Dialect {{
{3}{4}}};
void prefetch_small_weights(const Args&) {{}}
extern "C" __global__ void __launch_bounds__(threads) {5}(const __grid_constant__ Args args) {{
  const StepOrder order(args);
  order.wait_for_earlier_steps();
  Kernel{{{{args}}}}.run();
}}
)",
      launch.reach() > INT32_MAX ? "u64" : "u32", kernel.threads, kernel_text::routine_dialect,
      members, launch.source, launch.name);
  return kernel;
}

}  // namespace

std::optional<gpu::LaunchPlan> launch_plan_of(const compile::Kernel& step) {
  const auto* routine = std::get_if<compile::RoutineKernel>(&step);
  return routine != nullptr ? gpu::plan_routine(*routine) : std::nullopt;
}

std::vector<GeneratedKernel> generate_launches(const gpu::LaunchPlan& plan) {
  std::vector<GeneratedKernel> kernels(plan.launches.size());
  std::ranges::transform(plan.launches, kernels.begin(), generate_launch);
  return kernels;
}

std::unique_ptr<Thunk> make_thunk(const gpu::LaunchPlan& plan, KernelCompiler& compiler,
                                  const Gpu& gpu) {
  return in_sequence(compiler.compile(generate_launches(plan)), gpu, plan.workspace_bytes);
}

}  // namespace warploom::cuda
