#pragma once

// The kernels that are written as source and compiled at run time.

#include "backends/cuda/attention_job.h"
#include "backends/cuda/surroundings.h"

namespace warploom::cuda {

/// Our own kernels for a step, which run in turn. Most steps have one.
std::vector<GeneratedKernel> generate(const compile::Kernel& step,
                                      const Surroundings& surroundings);

/// The kernel that a step of short rows will want when they cross `max_few_rows`, either way.
std::optional<GeneratedKernel> generate_for_other_rows(const compile::Kernel& step,
                                                       const Surroundings& surroundings);

/// In order of preference.
enum class OwnMatmul { integer, streamed, few_row, hopper, tiled, grouped, none };
OwnMatmul own_matmul_for(const compile::MatmulKernel& matmul, const Gpu& gpu);

enum class OwnAttention { hopper, tiled, paged, streaming };
OwnAttention own_attention_for(const compile::AttentionKernel& attention, const Gpu& gpu);

GeneratedKernel generate_region(const compile::Expr& expr, const Surroundings& surroundings);

bool suits_few_row_matmul(const compile::MatmulKernel& matmul, const Gpu& gpu);
bool suits_few_row_matmul_but_for_rows(const compile::MatmulKernel& matmul, const Gpu& gpu);
GeneratedKernel generate_few_row_matmul(const compile::MatmulKernel& matmul,
                                        const Surroundings& surroundings);

bool suits_integer_matmul(const compile::MatmulKernel& matmul, const Gpu& gpu);
GeneratedKernel generate_integer_matmul(const compile::MatmulKernel& matmul,
                                        const Surroundings& surroundings);

bool suits_streamed_matmul(const compile::MatmulKernel& matmul, const Gpu& gpu);
std::string describe_streamed_matmul(const compile::MatmulKernel& matmul, const Gpu& gpu);
std::vector<GeneratedKernel> generate_streamed_matmul(const compile::MatmulKernel& matmul,
                                                      const Surroundings& surroundings);

bool suits_hopper_matmul(const compile::MatmulKernel& matmul, const Gpu& gpu);
std::string describe_hopper_matmul(const compile::MatmulKernel& matmul, const Gpu& gpu);
GeneratedKernel generate_hopper_matmul(const compile::MatmulKernel& matmul, const Gpu& gpu);

bool suits_tiled_matmul(const compile::MatmulKernel& matmul, const Gpu& gpu);
std::string describe_tiled_matmul(const compile::MatmulKernel& matmul, const Gpu& gpu);
GeneratedKernel generate_tiled_matmul(const compile::MatmulKernel& matmul, const Gpu& gpu);

/// It takes every indexed matmul of dense operands.
bool suits_grouped_matmul(const compile::MatmulKernel& matmul);
std::vector<GeneratedKernel> generate_grouped_matmul(const compile::MatmulKernel& matmul);

bool suits_tiled_attention(const compile::AttentionKernel& attention);
GeneratedKernel generate_tiled_attention(const compile::AttentionKernel& attention, const Gpu& gpu,
                                         RowShare share);

bool suits_hopper_attention(const compile::AttentionKernel& attention, const Gpu& gpu);
GeneratedKernel generate_hopper_attention(const compile::AttentionKernel& attention,
                                          const Surroundings& surroundings, RowShare share);

/// It takes only the rows with few queries.
bool suits_paged_attention(const compile::AttentionKernel& attention);
GeneratedKernel generate_paged_attention(const compile::AttentionKernel& attention,
                                         const Surroundings& surroundings);

GeneratedKernel generate_streaming_attention(const compile::AttentionKernel& attention,
                                             const Surroundings& surroundings);

}  // namespace warploom::cuda
