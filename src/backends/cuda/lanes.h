#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "backends/cuda/stream.h"
#include "backends/cuda/thunk.h"

namespace warploom::cuda {

/// What one context needs in order to run beside others.
struct Lane {
  explicit Lane(const std::shared_ptr<const Gpu>& gpu);

  Stream stream;
  DeviceMemory counters;
  /// In host memory, so that a run without a fault costs no copy.
  Owned<Faults*, cuMemFreeHost> faults;
};

/// Keeps lanes for the next context: making one takes longer than a small model runs, and each
/// size of a Function has its own context.
class Lanes : public std::enable_shared_from_this<Lanes> {
 public:
  explicit Lanes(std::shared_ptr<const Gpu> gpu) : gpu_(std::move(gpu)) {}
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;
  ~Lanes();

  /// With its counters and faults at zero. It must be idle when it is let go.
  std::shared_ptr<Lane> take();

 private:
  std::shared_ptr<const Gpu> gpu_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Lane>> idle_;
};

}  // namespace warploom::cuda
