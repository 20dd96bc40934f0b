#pragma once

// The routines whose kernels are shared with Vulkan.

#include "backends/cuda/kernel_compiler.h"
#include "backends/gpu_common/routines.h"

namespace warploom::cuda {

/// Absent for any other step.
std::optional<gpu::LaunchPlan> launch_plan_of(const compile::Kernel& step);

std::vector<GeneratedKernel> generate_launches(const gpu::LaunchPlan& plan);

std::unique_ptr<Thunk> make_thunk(const gpu::LaunchPlan& plan, KernelCompiler& compiler,
                                  const Gpu& gpu);

}  // namespace warploom::cuda
