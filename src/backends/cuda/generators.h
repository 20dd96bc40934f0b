#pragma once

// The kernels that are written as source and compiled at run time.

#include "backends/cuda/generated_kernel.h"

namespace warploom::cuda {

/// What a generator knows besides its own step.
struct Surroundings {
  const Gpu& gpu;
  const compile::Program& program;
  std::vector<compile::Uses> uses;

  /// The quantised weights of the next matmul after `matmul`, which is one of the steps, if any.
  const compile::View* next_weights(const compile::MatmulKernel& matmul) const;

  /// No step writes it, so it can be read while earlier steps still run.
  bool is_fixed(const compile::View& view) const { return uses[view.storage].writers.empty(); }
};

GeneratedKernel generate_region(const compile::Expr& expr, const Surroundings& surroundings);

bool suits_few_row_matmul(const compile::MatmulKernel& matmul, const Gpu& gpu);
GeneratedKernel generate_few_row_matmul(const compile::MatmulKernel& matmul,
                                        const Surroundings& surroundings);

bool suits_integer_matmul(const compile::MatmulKernel& matmul, const Gpu& gpu);
GeneratedKernel generate_integer_matmul(const compile::MatmulKernel& matmul,
                                        const Surroundings& surroundings);

bool suits_hopper_matmul(const compile::MatmulKernel& matmul, const Gpu& gpu);
std::string describe_hopper_matmul(const compile::MatmulKernel& matmul, const Gpu& gpu);
GeneratedKernel generate_hopper_matmul(const compile::MatmulKernel& matmul, const Gpu& gpu);

bool suits_tiled_attention(const compile::AttentionKernel& attention);
GeneratedKernel generate_tiled_attention(const compile::AttentionKernel& attention, const Gpu& gpu);

/// Limited by the registers that hold queries and their running sums. Wider heads are two matmuls.
constexpr std::int64_t max_attention_features = 256;
GeneratedKernel generate_streaming_attention(const compile::AttentionKernel& attention,
                                             const Surroundings& surroundings);

}  // namespace warploom::cuda
