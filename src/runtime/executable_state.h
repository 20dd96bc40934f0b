#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "runtime/backend.h"
#include "runtime/host_fallback.h"
#include "warploom/executable.h"

namespace warploom::runtime {

/// What an Executable is a handle to. Each member outlives those after it.
struct ExecutableState {
  /// Throws RangeFault if the program is guarded, and a weight does not fit f16.
  ExecutableState(const Graph& graph, Device device, CompileOptions options);

  /// The same graph in f32, compiled on first use. Only for a guarded program.
  std::shared_ptr<const ExecutableState> in_f32() const;

  Device device;
  CompileOptions options;
  std::vector<Port> ports;
  compile::Program program;
  std::vector<std::shared_ptr<Memory>> weights;  ///< By storage id.
  std::unique_ptr<Module> module;
  std::unique_ptr<HostModule> host;  ///< Null unless steps fell back.

 private:
  Graph guarded_graph_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const ExecutableState> in_f32_;
};

}  // namespace warploom::runtime
