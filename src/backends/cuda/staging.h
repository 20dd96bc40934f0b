#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "backends/cuda/driver.h"

namespace warploom::cuda {

/// Uploads through page-locked chunks, one for each thread that is copying. The driver has a single
/// such buffer of its own, so threads that give it ordinary memory only take turns.
class Staging {
 public:
  /// Returns when the bytes have arrived. The GPU's context must be current.
  void upload(CUdeviceptr to, std::span<const std::byte> bytes);

 private:
  using Chunk = Owned<std::byte*, cuMemFreeHost>;

  Chunk take_chunk();

  std::mutex mutex_;
  std::vector<Chunk> idle_;
};

}  // namespace warploom::cuda
