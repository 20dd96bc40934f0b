#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "backends/cuda/tensor_map.h"
#include "runtime/disk_cache.h"

namespace warploom::cuda {

/// CUDA source for one step, and how to launch it. Addresses and the number of rows are arguments,
/// so layers that do the same work have the same source.
struct GeneratedKernel {
  std::string name;    ///< Of the entry point, which takes one `Args`; see kernels/prelude.cuh.
  std::string source;  ///< Follows the prelude.
  std::vector<compile::View> operands;  ///< Args::operands, each at Frame::address.
  std::vector<TensorMap> tensor_maps;   ///< Further parameters of the entry point.
  std::int64_t rows = 0;
  std::int64_t blocks = 1;
  int threads = 0;
  std::size_t shared_bytes = 0;  ///< Dynamic shared memory, the same for every use of the source.
  std::size_t workspace_bytes = 0;

  /// Blocks that start early crowd onto the multiprocessors that the step before has left free.
  /// That slows a kernel of a few long-lived blocks.
  bool may_start_early = true;
};

/// The name that kernels know a type by; for a quantised one, that of its format.
std::string type_name(DType dtype);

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
