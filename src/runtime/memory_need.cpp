#include "runtime/memory_need.h"

#include "ir/polynomial.h"
#include "ir/rewrite.h"
#include "runtime/compiler.h"

namespace warploom::runtime {

std::size_t memory_need(const Graph& graph, const Device& device, const CompileOptions& options,
                        const NamedSizes& sizes) {
  ir::SizeEvaluator evaluator(sizes);
  const compile::Program program =
      compile_for(ir::with_sizes(graph, evaluator), evaluator, device.state(), options).program;
  std::size_t bytes = program.arena_bytes;
  for (const compile::Storage& storage : program.storages) {
    if (storage.kind != compile::StorageKind::scratch && !storage.on_host)
      bytes += storage.type.bytes();
  }
  return bytes;
}

}  // namespace warploom::runtime
