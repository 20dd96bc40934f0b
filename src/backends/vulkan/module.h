#pragma once

#include "backends/vulkan/memory.h"
#include "backends/vulkan/pipelines.h"
#include "backends/vulkan/shader.h"

namespace warploom::vulkan {

/// A module whose instances record one command buffer for each device segment. `shaders` has those
/// of each step, which run one after the other; a step on the host has none.
std::unique_ptr<runtime::Module> make_module(std::shared_ptr<Heap> heap, Pipelines& pipelines,
                                             const compile::Program& program,
                                             std::span<runtime::Memory* const> weights,
                                             std::vector<std::vector<Shader>> shaders);

}  // namespace warploom::vulkan
