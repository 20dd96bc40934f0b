#pragma once

#include <memory>

#include "runtime/backend.h"
#include "runtime/weight_store.h"

namespace warploom::runtime {

/// What a Device is a handle to.
struct DeviceState {
  DeviceState(std::unique_ptr<Backend> opened, const DeviceOptions& options)
      : backend(std::move(opened)), weights(*backend, options) {}

  std::unique_ptr<Backend> backend;
  WeightStore weights;
};

}  // namespace warploom::runtime
