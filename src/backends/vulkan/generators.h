#pragma once

// The shaders for each kind of step.

#include <vector>

#include "backends/vulkan/shader_writer.h"

namespace warploom::vulkan {

Shader generate_region(const compile::Expr& expr, const Surroundings& surroundings);

bool suits_few_row_matmul(const compile::MatmulKernel& matmul, const Limits& limits);
Shader generate_few_row_matmul(const compile::MatmulKernel& matmul,
                               const Surroundings& surroundings);

bool suits_matrix_matmul(const compile::MatmulKernel& matmul, const Limits& limits);
Shader generate_matrix_matmul(const compile::MatmulKernel& matmul,
                              const Surroundings& surroundings);

/// Takes every matmul without a prologue.
Shader generate_tiled_matmul(const compile::MatmulKernel& matmul, const Surroundings& surroundings);

/// A streaming team has a thread for each eight features.
constexpr std::int64_t max_attention_features = 1024;

bool suits_streaming_attention(const compile::AttentionKernel& attention);
/// One shader, or two if the keys are split among workgroups.
std::vector<Shader> generate_streaming_attention(const compile::AttentionKernel& attention,
                                                 const Surroundings& surroundings);

bool suits_matrix_attention(const compile::AttentionKernel& attention, const Limits& limits);
Shader generate_matrix_attention(const compile::AttentionKernel& attention,
                                 const Surroundings& surroundings);

/// Takes all attention.
Shader generate_tiled_attention(const compile::AttentionKernel& attention,
                                const Surroundings& surroundings);

}  // namespace warploom::vulkan
