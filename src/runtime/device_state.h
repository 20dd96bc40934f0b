#pragma once

#include <memory>
#include <mutex>

#include "runtime/backend.h"
#include "runtime/memory_limit.h"
#include "runtime/prepared_weights.h"

namespace warploom::runtime {

struct WeightSplit;

/// What a Device is a handle to.
struct DeviceState {
  DeviceState(std::unique_ptr<Backend> opened, const DeviceOptions& options);

  /// The CPU that computes weights and that steps fall back to, opened on first use. For a CPU,
  /// itself.
  DeviceState& host();

  DeviceOptions options;
  std::unique_ptr<Backend> backend;
  DeviceInfo info;  ///< The backend's, with no more memory than may be used.
  MemoryLimit memory;
  PreparedWeights weights;
  DiskCache programs;  ///< Repeating the passes costs too little to warn of.

  std::mutex splits_mutex;
  std::vector<std::weak_ptr<const WeightSplit>> splits;  ///< See weight_split.h.

 private:
  std::once_flag host_opened_;
  std::unique_ptr<DeviceState> host_;
};

}  // namespace warploom::runtime
