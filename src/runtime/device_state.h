#pragma once

#include <memory>
#include <mutex>

#include "runtime/backend.h"
#include "runtime/prepared_weights.h"

namespace warploom::runtime {

/// What a Device is a handle to.
struct DeviceState {
  DeviceState(std::unique_ptr<Backend> opened, const DeviceOptions& options)
      : options(options),
        backend(std::move(opened)),
        weights(
            *backend, [this]() -> Backend& { return *host().backend; }, options),
        programs(options.cache, Reporter()) {}

  /// The CPU that computes weights and that steps fall back to, opened on first use. For a CPU,
  /// itself.
  DeviceState& host();

  DeviceOptions options;
  std::unique_ptr<Backend> backend;
  PreparedWeights weights;
  DiskCache programs;  ///< Repeating the passes costs too little to warn of.

 private:
  std::once_flag host_opened_;
  std::unique_ptr<DeviceState> host_;
};

}  // namespace warploom::runtime
