#pragma once

#include <cublasLt.h>

#include <memory>
#include <mutex>

#include "backends/cuda/thunk.h"

namespace warploom::cuda {

/// Whether cuBLASLt can do a matmul with its epilogue.
bool suits_cublas(const compile::MatmulKernel& matmul, const compile::Program& program);

/// Makes the thunks of cuBLASLt matmuls. Thread-safe.
class CublasMatmuls {
 public:
  explicit CublasMatmuls(std::shared_ptr<const Gpu> gpu) : gpu_(std::move(gpu)) {}

  /// Has the library load what it needs for the matmul, which takes a while the first time.
  void warm_up(const compile::MatmulKernel& matmul, const compile::Program& program);

  /// With the library's suggestion number `rank`, or its last if it has fewer.
  std::unique_ptr<Thunk> make_thunk(const compile::MatmulKernel& matmul,
                                    const compile::Program& program,
                                    std::span<runtime::Memory* const> weights, int rank);

 private:
  /// Started on first use, which takes a while.
  cublasLtHandle_t handle();

  std::shared_ptr<const Gpu> gpu_;
  std::mutex mutex_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
};

}  // namespace warploom::cuda
