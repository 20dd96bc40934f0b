#include "runtime/memory_need.h"

#include "compile/pipeline.h"
#include "runtime/device_state.h"
#include "runtime/host_fallback.h"

namespace warploom::runtime {

std::size_t memory_need(const Graph& graph, const Device& device, const CompileOptions& options) {
  const compile::Program program =
      compile::compile_program(graph, options, placement_on(device.state(), options));
  std::size_t bytes = program.arena_bytes;
  for (const compile::Storage& storage : program.storages) {
    if (storage.kind != compile::StorageKind::weight || storage.on_host) continue;
    bytes += storage.type.bytes();
  }
  for (const Port& port : ports_of(graph)) bytes += port.type.bytes();
  return bytes;
}

}  // namespace warploom::runtime
