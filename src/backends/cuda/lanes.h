#pragma once

#include <memory>
#include <optional>

#include "backends/cuda/stream.h"
#include "backends/cuda/thunk.h"
#include "runtime/spares.h"

namespace warploom::cuda {

/// What one context needs in order to run beside others.
struct Lane {
  explicit Lane(std::shared_ptr<const Gpu> owner);
  ~Lane();

  /// Sets the counters and the faults to zero.
  void reset();

  std::shared_ptr<const Gpu> gpu;
  DeviceMemory counters;
  std::optional<Stream> stream;
  /// In host memory, so that a run without a fault costs no copy.
  Owned<Faults*, cuMemFreeHost> faults;
};

using Lanes = runtime::Spares<Lane>;

}  // namespace warploom::cuda
