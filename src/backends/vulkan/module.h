#pragma once

#include "backends/vulkan/memory.h"
#include "backends/vulkan/pipelines.h"
#include "backends/vulkan/shader.h"
#include "runtime/spares.h"

namespace warploom::vulkan {

/// What one context needs in order to run beside others.
struct Lane {
  static constexpr std::size_t staging_bytes = 4 << 20;

  explicit Lane(std::shared_ptr<Heap> owner)
      : heap(std::move(owner)),
        faults(heap->gpu(), sizeof(Faults), Side::host),
        stream(heap->gpu(), staging_bytes) {}

  Faults& reported() const { return *reinterpret_cast<Faults*>(faults.range().mapped); }
  /// Throws, and forgets, what runs have reported.
  void throw_faults() const;

  std::shared_ptr<Heap> heap;  ///< Keeps the device open.
  Allocation faults;           ///< In host memory, so that a run without a fault costs no copy.
  Stream stream;
};

using Lanes = runtime::Spares<Lane>;

/// A module whose instances record one command buffer for each device segment. `shaders` has those
/// of each step, which run one after the other; a step on the host has none.
std::unique_ptr<runtime::Module> make_module(std::shared_ptr<Heap> heap, Lanes lanes,
                                             Pipelines& pipelines, const compile::Program& program,
                                             std::span<runtime::Memory* const> weights,
                                             std::vector<std::vector<Shader>> shaders);

}  // namespace warploom::vulkan
