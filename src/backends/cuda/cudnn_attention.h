#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "backends/cuda/cudnn_library.h"
#include "backends/cuda/thunk.h"
#include "runtime/disk_cache.h"

namespace warploom::cuda {

/// Whether it is 16-bit, unmasked, and has many queries, and there is a cuDNN.
bool suits_cudnn(const compile::AttentionKernel& attention);

/// Makes the thunks of cuDNN's fused attention. Thread-safe.
class CudnnAttention {
 public:
  struct Plan;

  CudnnAttention(const Gpu& gpu, runtime::DiskCache& cache) : gpu_(gpu), cache_(cache) {}

  /// Null unless the attention suits cuDNN, and that has an engine for it.
  std::unique_ptr<Thunk> make_thunk(const compile::AttentionKernel& attention);

 private:
  class PlanThunk;

  /// cuDNN compiles a kernel for each plan, so plans are kept on disk.
  std::shared_ptr<const Plan> load_or_make_plan(const compile::AttentionKernel& attention,
                                                const std::string& problem);

  const Gpu& gpu_;
  runtime::DiskCache& cache_;

  std::mutex mutex_;  ///< A handle serves one thread at a time.
  Owned<cudnnHandle_t, destroy_cudnn_handle> handle_;
  std::map<std::string, std::shared_ptr<const Plan>> plans_;  ///< By type, sizes and strides.
};

}  // namespace warploom::cuda
