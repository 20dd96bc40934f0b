#pragma once

#include <cstddef>
#include <span>

#include "backends/cuda/driver.h"

namespace warploom::cuda {

/// Among independent steps that run side by side; see StepOrder in kernels/prelude.cuh.
enum class Place : std::int32_t { alone, leads, joins };

/// What steps report; see kernels/prelude.cuh.
struct Faults {
  std::int32_t bad_index = 0;  ///< One more than the step that met one.
  std::int32_t overflow = 0;
};

/// Where a step finds its memory, in one context.
struct Frame {
  CUstream stream = nullptr;
  std::span<const CUdeviceptr> storages;
  CUdeviceptr workspace = 0;  ///< Any step may overwrite it.
  CUdeviceptr counters = 0;   ///< Integers that are zero between steps.
  CUdeviceptr faults = 0;     ///< A Faults.
  int step = 0;
  bool overlaps = false;  ///< A step may start while the one before it is still running.
  Place place = Place::alone;

  /// For a quantised view, that of its storage: its elements have no addresses. A view with no
  /// storage is in the workspace.
  CUdeviceptr address(const compile::View& view) const {
    if (is_quantised(view.dtype)) return storages[view.storage];
    const CUdeviceptr base =
        view.storage == compile::no_storage ? workspace : storages[view.storage];
    return base + view.layout.offset * size_of(view.dtype);
  }
};

constexpr std::size_t counter_count = 1024;

/// One step, with every choice made. Its launch must be one that a CUDA graph can capture.
class Thunk {
 public:
  virtual ~Thunk() = default;

  virtual std::size_t workspace_bytes() const { return 0; }
  /// Whether it heeds Frame::place.
  virtual bool orders_itself() const { return false; }
  virtual void launch(const Frame& frame) const = 0;
};

}  // namespace warploom::cuda
