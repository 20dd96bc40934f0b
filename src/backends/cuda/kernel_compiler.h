#pragma once

#include <map>
#include <mutex>

#include "backends/cuda/generated_kernel.h"
#include "runtime/disk_cache.h"

namespace warploom::cuda {

/// Compiles generated kernels with NVRTC, each source once, and keeps the binaries on disk.
/// Thread-safe.
class KernelCompiler {
 public:
  KernelCompiler(const Gpu& gpu, runtime::DiskCache& cache, Reporter reporter)
      : gpu_(gpu), cache_(cache), reporter_(std::move(reporter)) {}

  /// A thunk for each kernel. New sources are compiled in parallel.
  std::vector<std::unique_ptr<Thunk>> compile(std::vector<GeneratedKernel> kernels);

 private:
  struct Loaded {
    Owned<CUmodule, cuModuleUnload> module;
    CUfunction function = nullptr;
  };

  void load(const GeneratedKernel& kernel, const void* binary);

  const Gpu& gpu_;
  runtime::DiskCache& cache_;
  Reporter reporter_;
  std::mutex mutex_;
  std::map<std::string, Loaded> loaded_;  ///< By source.
};

}  // namespace warploom::cuda
