#pragma once

#include <cudnn.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "backends/cuda/thunk.h"
#include "runtime/disk_cache.h"

namespace warploom::cuda {

/// Makes the thunks of cuDNN's fused attention. Thread-safe.
class CudnnAttention {
 public:
  struct Plan;

  CudnnAttention(const Gpu& gpu, runtime::DiskCache& cache, Reporter reporter)
      : gpu_(gpu), cache_(cache), reporter_(std::move(reporter)) {}

  /// Null unless the attention is 16-bit, unmasked, has many queries, and cuDNN has an engine for
  /// it.
  std::unique_ptr<Thunk> make_thunk(const compile::AttentionKernel& attention);

 private:
  class PlanThunk;

  /// cuDNN compiles a kernel for each plan, so plans are kept on disk.
  std::shared_ptr<const Plan> load_or_make_plan(const compile::AttentionKernel& attention,
                                                const std::string& problem);

  const Gpu& gpu_;
  runtime::DiskCache& cache_;
  Reporter reporter_;

  std::mutex mutex_;  ///< A handle serves one thread at a time.
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  std::map<std::string, std::shared_ptr<const Plan>> plans_;  ///< By type, sizes and strides.
};

}  // namespace warploom::cuda
