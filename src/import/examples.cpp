#include "import/examples.h"

#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "ir/subgraphs.h"
#include "warploom/function.h"

namespace warploom::imports {

Examples::Examples(const NamedArrays& inputs, const TraceOptions* options)
    : inputs_(inputs),
      options_(options),
      sizes_({}, [this](const ir::Atom& size) { return compute(size); }) {}

Dim Examples::named_size(const std::string& declared, const std::string& own, std::int64_t size) {
  const bool is_shared =
      !declared.empty() && of_inputs_.try_emplace(declared, size).first->second == size;
  const std::string& name = is_shared ? declared : own;
  sizes_.define(name, of_inputs_[name] = size);
  return name;
}

std::optional<std::int64_t> Examples::compute(const ir::Atom& size) {
  if (options_ == nullptr || !size.source || !unknown_.insert(size.key).second) return std::nullopt;
  NamedArrays used;
  bool is_straight = true;
  for (const Tensor& x : ir::dependency_order({size.source}, [](const Tensor&) { return false; })) {
    is_straight = is_straight && ir::op_of<ir::ControlFlow>(x) == nullptr;
    const auto* port = ir::op_of<ir::Input>(x);
    if (port == nullptr) continue;
    if (!inputs_.contains(port->label)) return std::nullopt;
    used.emplace(port->label, inputs_.at(port->label));
  }
  Graph graph = Graph().output("size", size.source);
  if (is_straight) {
    // With numbers for the earlier sizes, it is one program and not a stage for each.
    const ir::ExampleSizes unguarded(sizes_, nullptr);
    graph = ir::with_sizes(graph, sizes_);
  }
  for (const auto& [name, array] : used) {
    if (is_straight) graph.declare(input(name, array.dtype(), array.shape()));
  }
  ir::SizeEvaluator none({});
  const ir::ExampleSizes suspended(none, nullptr);
  const Array value =
      Function(graph, options_->device, options_->compile)(used, of_inputs_).at("size");
  return value.to(DType::i64).values<std::int64_t>()[0];
}

}  // namespace warploom::imports
