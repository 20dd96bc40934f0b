#pragma once

// The routines whose kernels are shared with CUDA.

#include "backends/gpu_common/routines.h"
#include "backends/vulkan/shader_writer.h"

namespace warploom::vulkan {

bool suits_routine(const compile::RoutineKernel& routine, const Limits& limits);
std::vector<Shader> generate_routine(const compile::RoutineKernel& routine,
                                     const Surroundings& surroundings);

}  // namespace warploom::vulkan
