#include "ir/rewrite.h"

#include <algorithm>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

#include "ir/empty_values.h"

namespace warploom::ir {

std::vector<Tensor> roots_of(const Graph& graph) {
  std::vector<Tensor> roots = graph.declared();
  for (const NamedTensor& output : graph.outputs()) roots.push_back(output.tensor);
  roots.insert(roots.end(), graph.updates().begin(), graph.updates().end());
  return roots;
}

std::vector<Tensor> topological_order(const std::vector<Tensor>& roots,
                                      const std::function<bool(const Tensor&)>& is_given) {
  struct Visit {
    const Tensor* value;
    std::size_t next_input;
  };
  std::vector<Tensor> order;
  std::vector<Visit> stack;
  std::pmr::monotonic_buffer_resource pool;
  std::pmr::unordered_set<const Node*> seen(&pool);
  const auto enter = [&](const Tensor& value) {
    if (!value || (is_given && is_given(value))) return;
    if (seen.insert(&value.node()).second) stack.push_back({&value, 0});
  };
  for (const Tensor& root : roots) {
    enter(root);
    while (!stack.empty()) {
      Visit& visit = stack.back();
      const std::vector<Tensor>& inputs = visit.value->node().inputs;
      if (visit.next_input < inputs.size()) {
        enter(inputs[visit.next_input++]);
      } else {
        order.push_back(*visit.value);
        stack.pop_back();
      }
    }
  }
  return order;
}

namespace {

template <typename Rebuild>
Graph rewrite(const Graph& graph, const Rebuild& rebuild, const Rule& rule) {
  // Most of a compilation is spent here, and most nodes do not change, so those allocate nothing.
  const std::vector<Tensor> order = topological_order(roots_of(graph));
  std::pmr::monotonic_buffer_resource pool;
  std::pmr::unordered_map<const Node*, std::size_t> first_results(order.size(), &pool);
  std::vector<Tensor> results, inputs;
  results.reserve(order.size());
  const auto replacement = [&](const Tensor& x) {
    return x ? results[first_results.at(&x.node()) + x.result()] : x;
  };
  for (const Tensor& value : order) {
    const Node& node = value.node();
    const NameScope same_name(value);
    inputs.resize(node.inputs.size());
    std::ranges::transform(node.inputs, inputs.begin(), replacement);
    const Tensor rebuilt = rebuild(value, inputs);
    first_results.emplace(&node, results.size());
    for (int i = 0; i < std::ssize(node.types); ++i) {
      results.push_back(rule(Node::sibling(value, i), Node::sibling(rebuilt, i)));
    }
  }
  Graph result;
  for (const Tensor& port : graph.declared()) result.declare(replacement(port));
  for (const auto& [name, tensor] : graph.outputs()) result.output(name, replacement(tensor));
  for (const Tensor& update : graph.updates()) result.update(replacement(update));
  return result;
}

}  // namespace

Graph rewrite(const Graph& graph, const Rule& rule) {
  const auto rebuild = [](const Tensor& x, const std::vector<Tensor>& inputs) {
    return std::ranges::equal(inputs, x.node().inputs, same) ? x : with_inputs(x, inputs);
  };
  return rewrite(graph, rebuild, rule);
}

Graph with_sizes(const Graph& graph, SizeEvaluator& sizes) {
  // An op's new inputs fit only its new attributes, so both are replaced at once.
  return rewrite(
      graph,
      [&](const Tensor& x, std::vector<Tensor> inputs) {
        std::shared_ptr<const Op> op = x.node().op->at(sizes);
        return op ? make_results(std::move(op), std::move(inputs))[x.result()]
                  : with_inputs(x, std::move(inputs));
      },
      [](const Tensor& /*original*/, const Tensor& x) { return x; });
}

Graph lower(const Graph& graph, const std::function<bool(const Tensor&)>& keep) {
  // Definitions may use other composites, so each round peels one level.
  Graph lowered = graph;
  for (bool changed = true; changed;) {
    changed = false;
    lowered = rewrite(lowered, [&](const Tensor& /*original*/, const Tensor& x) {
      if (const Tensor filled = without_empty_values(x)) {
        changed = true;
        return filled;
      }
      const auto* composite = op_of<Composite>(x);
      if (composite == nullptr || (keep && keep(x))) return x;
      changed = true;
      return composite->decompose(x.node().inputs)[x.result()];
    });
  }
  return lowered;
}

}  // namespace warploom::ir
