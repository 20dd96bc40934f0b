#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/backend.h"
#include "runtime/host_fallback.h"
#include "runtime/prepared_weights.h"
#include "runtime/weight_split.h"
#include "warploom/executable.h"

namespace warploom::runtime {

/// What a program needs before it is loaded, and the same program at other sizes does not: reports
/// its host steps, compiles its kernels, and gives its weights. Throws RangeFault if the program is
/// guarded, and a weight does not fit f16.
SharedMemories prepare_to_load(const compile::Program& program, DeviceState& device,
                               const CompileOptions& options);

/// What an Executable is a handle to. Each member outlives those after it.
struct ExecutableState {
  using Maker = std::function<std::shared_ptr<const ExecutableState>()>;

  ExecutableState(compile::Program program, SharedMemories weights, WeightSplits splits,
                  Device device, Maker make_in_f32);

  /// The same graph in f32, compiled on first use. Only for a guarded program.
  std::shared_ptr<const ExecutableState> in_f32() const;

  Device device;
  std::vector<Port> ports;
  compile::Program program;
  SharedMemories weights;  ///< By storage id.
  WeightSplits splits;     ///< Those that it was compiled for.
  std::unique_ptr<Module> module;
  std::unique_ptr<HostModule> host;  ///< Null unless steps fell back.

 private:
  Maker make_in_f32_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const ExecutableState> in_f32_;
};

}  // namespace warploom::runtime
