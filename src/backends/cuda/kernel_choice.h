#pragma once

#include "backends/cuda/cublas_matmul.h"
#include "backends/cuda/cudnn_attention.h"
#include "backends/cuda/generators.h"
#include "backends/cuda/kernel_compiler.h"
#include "backends/cuda/tuner.h"

namespace warploom::cuda {

/// Gives each step the library call or generated kernel that will run it. Thread-safe; the GPU's
/// context must be current.
class KernelChoice {
 public:
  KernelChoice(const std::shared_ptr<const Gpu>& gpu, const DeviceOptions& options);

  bool accepts(const compile::MatmulKernel& matmul, const compile::Program& program) const;
  std::string describe(const compile::Kernel& step, const compile::Program& program);

  /// Compiles what make_thunks will need.
  void compile(const compile::Program& program);

  /// One for each step that is not on the host.
  std::vector<std::unique_ptr<Thunk>> make_thunks(const compile::Program& program,
                                                  std::span<runtime::Memory* const> weights);

 private:
  /// Candidate 0 is our own kernel, and the others are cuBLASLt's suggestions in order.
  static constexpr int own_kernel = 0, first_of_library = 1, candidate_count = 5;

  /// Absent if both we and cuBLASLt have kernels for it, and they have not been timed yet.
  std::optional<int> candidate_for(const compile::MatmulKernel& matmul,
                                   const compile::Program& program);

  void warm_up_libraries(const compile::Kernel& step, const compile::Program& program);
  bool prefers_library(const compile::Kernel& step, const compile::Program& program);

  /// Null for the steps that get a generated kernel.
  std::unique_ptr<Thunk> library_thunk(const compile::Kernel& step, const compile::Program& program,
                                       std::span<runtime::Memory* const> weights);

  /// Replaces `thunk`, our own kernel, if one of cuBLASLt's is faster.
  void tune(std::unique_ptr<Thunk>& thunk, const compile::Kernel& step,
            const compile::Program& program, std::span<runtime::Memory* const> weights);

  const Gpu& gpu_;
  runtime::DiskCache cache_;
  KernelCompiler nvrtc_;
  CublasMatmuls cublas_;
  CudnnAttention cudnn_;
  Tuner tuner_;
};

}  // namespace warploom::cuda
