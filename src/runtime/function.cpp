#include "warploom/function.h"

#include "runtime/staged_graph.h"

namespace warploom {

Function::Function(const Graph& graph, const Device& device, const CompileOptions& options)
    : graph_(std::make_shared<runtime::StagedGraph>(graph, device, options)) {}

const Device& Function::device() const { return graph_->device(); }

const std::vector<FunctionPort>& Function::ports() const { return graph_->ports(); }

NamedArrays Function::operator()(const NamedArrays& inputs, const NamedSizes& sizes) const {
  return (*graph_)(inputs, sizes).value();
}

std::vector<KernelProfile> Function::profile(const NamedArrays& inputs, const NamedSizes& sizes,
                                             int runs) const {
  runtime::Profile profile{.runs = runs};
  (*graph_)(inputs, sizes, &profile);
  return std::move(profile.kernels);
}

bool Function::depends_on_data() const { return graph_->depends_on_data(); }

std::vector<Port> Function::ports_at(const NamedSizes& sizes) const {
  return graph_->ports_at(sizes);
}

Event Function::submit(std::span<void* const> addresses, const NamedSizes& sizes,
                       void* stream) const {
  return graph_->submit(addresses, sizes, stream);
}

Executable Function::at(const NamedSizes& sizes) const {
  ir::SizeEvaluator evaluator(sizes);
  return Executable(graph_->sole_stage(sizes).specialised(evaluator));
}

Executable Function::plan(const NamedSizes& sizes) const {
  ir::SizeEvaluator evaluator(sizes);
  return Executable(graph_->sole_stage(sizes).at(evaluator));
}

FunctionCounts Function::counts() const { return graph_->counts(); }

}  // namespace warploom
