#pragma once

#include <cudnn.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "backends/cuda/thunk.h"

namespace warploom::cuda {

/// Makes the thunks of cuDNN's fused attention. Thread-safe.
class CudnnAttention {
 public:
  struct Plan;

  /// Null unless the attention is 16-bit, unmasked, has many queries, and cuDNN has an engine for
  /// it.
  std::unique_ptr<Thunk> make_thunk(const compile::AttentionKernel& attention);

 private:
  class PlanThunk;

  std::mutex mutex_;  ///< A handle serves one thread at a time.
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  std::map<std::string, std::shared_ptr<const Plan>> plans_;  ///< By type, sizes and strides.
};

}  // namespace warploom::cuda
