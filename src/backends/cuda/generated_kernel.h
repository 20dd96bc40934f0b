#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "backends/cuda/thunk.h"

namespace warploom::cuda {

/// CUDA source for one step, and how to launch it. Addresses and the number of rows are arguments,
/// so layers that do the same work have the same source.
struct GeneratedKernel {
  std::string name;    ///< Of the entry point, which takes one `Args`; see kernels/prelude.cuh.
  std::string source;  ///< Follows the prelude.
  std::vector<compile::View> operands;  ///< Args::operands, each at its layout's offset.
  std::int64_t rows = 0;
  std::int64_t blocks = 1;
  int threads = 0;
  std::size_t workspace_bytes = 0;
};

/// Compiles generated kernels with NVRTC, each source once. Thread-safe.
class KernelCompiler {
 public:
  explicit KernelCompiler(const Gpu& gpu) : gpu_(gpu) {}

  /// A thunk for each kernel. New sources are compiled in parallel.
  std::vector<std::unique_ptr<Thunk>> compile(std::vector<GeneratedKernel> kernels);

 private:
  struct Loaded {
    Owned<CUmodule, cuModuleUnload> module;
    CUfunction function = nullptr;
  };

  const Gpu& gpu_;
  std::mutex mutex_;
  std::map<std::string, Loaded> loaded_;  ///< By source.
};

}  // namespace warploom::cuda
