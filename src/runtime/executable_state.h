#pragma once

#include <memory>
#include <vector>

#include "runtime/backend.h"
#include "runtime/host_fallback.h"
#include "warploom/executable.h"

namespace warploom::runtime {

/// What an Executable is a handle to. Each member outlives those after it.
struct ExecutableState {
  Device device;
  std::vector<Port> ports;
  compile::Program program;
  std::vector<std::shared_ptr<Memory>> weights;  ///< By storage id.
  std::unique_ptr<Module> module;
  std::unique_ptr<HostModule> host;  ///< Null unless steps fell back.
};

}  // namespace warploom::runtime
