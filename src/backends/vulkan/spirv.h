#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace warploom::vulkan {

/// Of a compute shader in GLSL. Not optimised: every driver does that again anyway.
std::vector<std::uint32_t> compile_to_spirv(std::string_view source);

bool compiler_knows_bf16();

}  // namespace warploom::vulkan
