#include "compile/boundaries.h"

#include <ranges>
#include <unordered_map>

#include "ir/composites.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "ir/routine.h"

namespace warploom::compile {
namespace {

using namespace ir;

/// What a value's users ask of it.
struct Demand {
  static constexpr int nobody = 0, several = -1;

  int kernel = nobody;  ///< The one kernel that reads the value.
  bool in_memory = false;

  void add(const Demand& other) {
    kernel = kernel == nobody || kernel == other.kernel ? other.kernel : several;
    in_memory = in_memory || other.in_memory;
  }
};

bool is_computed(const Node& node) {
  return node.as<Elementwise>() != nullptr || node.as<Reduce>() != nullptr ||
         node.as<Take>() != nullptr;
}

bool reads_from_memory(const Node& user, std::size_t operand) {
  return user.as<Dot>() != nullptr || user.as<Attention>() != nullptr ||
         user.as<Routine>() != nullptr || (user.as<Take>() != nullptr && operand == 0);
}

}  // namespace

std::unordered_set<const Node*> find_region_boundaries(const Graph& graph) {
  std::unordered_map<const Node*, Demand> demands;
  int kernels = 0;
  for (const NamedTensor& output : graph.outputs()) demands[&output.tensor.node()].add({++kernels});

  std::unordered_set<const Node*> boundaries;
  const std::vector<Tensor> order = topological_order(roots_of(graph));
  for (const Tensor& value : std::views::reverse(order)) {
    const Node& node = value.node();
    Demand demand = demands[&node];
    // Several kernels can each repeat a widening for free, and so read fewer bytes.
    const bool shared = demand.kernel == Demand::several && !is_widening(value);
    if (is_computed(node) && (demand.in_memory || shared)) {
      boundaries.insert(&node);
      demand = {++kernels};
    }
    const bool passes_on = is_computed(node) || node.as<ViewOp>() != nullptr;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.inputs[i]) continue;
      Demand& of_input = demands[&node.inputs[i].node()];
      of_input.add(passes_on ? demand : Demand{++kernels});
      of_input.in_memory = of_input.in_memory || reads_from_memory(node, i);
    }
  }
  return boundaries;
}

}  // namespace warploom::compile
