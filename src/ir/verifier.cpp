#include "ir/verifier.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "ir/composites.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"

namespace warploom::ir {
namespace {

void verify_node(const Node& node, Level level) {
  // With named sizes, this is where an op's checks are settled.
  const Node checked(node.op, node.inputs);
  const auto are_equal = [](const TensorSpec& a, const TensorSpec& b) { return can_equal(a, b); };
  if (!std::ranges::equal(checked.types, node.types, are_equal)) {
    const Dims &actual = checked.types[0].shape, &built = node.types[0].shape;
    if (!std::ranges::all_of(built, &Dim::is_number) && !can_equal(actual, built)) {
      reject("{}: sizes with different names are taken to be equal, so one of 1 does not broadcast",
             node.op->name());
    }
    fail(ErrorKind::internal, "the type of a {} node differs from its rule", node.op->name());
  }
  const bool allowed = level == Level::hir
                           ? node.as<Hoisted>() == nullptr
                           : node.as<Composite>() == nullptr || node.as<Attention>() != nullptr;
  if (!allowed) {
    fail(ErrorKind::internal, "{} does not belong in {}", node.op->name(),
         level == Level::hir ? "HIR" : "MIR");
  }
}

void verify_names(const Graph& graph) {
  std::set<std::string> names;
  for (const Tensor& port : inputs_of(graph)) {
    // An input is only written and an output only read, so those two may share a name.
    if (op_of<Input>(port)->is_state) names.insert(op_of<Input>(port)->label);
  }
  for (const NamedTensor& output : graph.outputs()) {
    if (!names.insert(output.name).second) {
      reject("the graph uses the name '{}' for an output and for something else", output.name);
    }
  }
}

void verify_writes(const std::vector<Tensor>& order) {
  std::map<const Node*, std::string> state_of_version;
  std::map<std::string, const Node*> latest_write;
  for (const Tensor& result : order) {
    const Tensor value = Node::sibling(result, 0);
    if (!is_state_version(value)) continue;
    if (const auto* port = op_of<Input>(value)) {
      state_of_version[&value.node()] = port->label;
      continue;
    }
    const Node& previous = input_of(value).node();
    const std::string name = state_of_version.at(&previous);
    if (latest_write[name] != (previous.as<Input>() != nullptr ? nullptr : &previous)) {
      reject("state '{}' is written twice from one version; write to the result of the first write",
             name);
    }
    state_of_version[&value.node()] = name;
    latest_write[name] = &value.node();
  }
}

}  // namespace

std::vector<Tensor> inputs_of(const Graph& graph) {
  std::vector<Tensor> inputs;
  std::map<std::string, const Input*> by_name;
  for (const Tensor& value : topological_order(roots_of(graph))) {
    const auto* port = op_of<Input>(value);
    if (port == nullptr) continue;
    const auto [entry, added] = by_name.emplace(port->label, port);
    const Input& first = *entry->second;
    if (added) inputs.push_back(value);
    if (first.type != port->type || first.is_state != port->is_state) {
      reject("the graph uses the name '{}' for {} {} and for {} {}", port->label, first.name(),
             to_string(first.type), port->name(), to_string(port->type));
    }
  }
  return inputs;
}

void verify_signature(const Graph& graph) {
  if (graph.outputs().empty() && graph.updates().empty()) {
    reject("the graph has no outputs and updates no state");
  }
  verify_names(graph);
}

void verify(const Graph& graph, Level level) {
  verify_signature(graph);
  const std::vector<Tensor> order = topological_order(roots_of(graph));
  for (const Tensor& value : order) {
    try {
      verify_node(value.node(), level);
    } catch (const Error& error) {
      if (!value.node().label) throw;
      fail(error.kind(), "{}: {}", *value.node().label, error.what());
    }
  }
  verify_writes(order);
}

}  // namespace warploom::ir
