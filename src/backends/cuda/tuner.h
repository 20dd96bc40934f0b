#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "backends/cuda/thunk.h"
#include "runtime/disk_cache.h"

namespace warploom::cuda {

/// Finds the fastest of several thunks for one step by timing them, once for each problem and card.
/// Thread-safe.
class Tuner {
 public:
  Tuner(std::shared_ptr<const Gpu> gpu, runtime::DiskCache& cache)
      : gpu_(std::move(gpu)), cache_(cache) {}

  /// The winner of an earlier race, perhaps in another process.
  std::optional<int> winner(const std::string& problem);

  /// Runs the `candidates` for `step` on stand-ins for its memory, and keeps the winner's index.
  int race(const std::string& problem, std::span<const std::unique_ptr<Thunk>> candidates,
           const compile::Kernel& step, const compile::Program& program);

 private:
  std::string key_of(const std::string& problem) const;

  std::shared_ptr<const Gpu> gpu_;
  runtime::DiskCache& cache_;
  std::mutex mutex_;
  std::map<std::string, int> winners_;
};

}  // namespace warploom::cuda
