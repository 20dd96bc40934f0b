#include "compile/boundaries.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "ir/composites.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "ir/routine.h"
#include "ir/rules.h"

namespace warploom::compile {
namespace {

using namespace ir;

/// Shifted slices, such as a wide pool's, would each compute the value again.
constexpr std::int64_t most_repeats = 3;

/// What a value's users ask of it.
struct Demand {
  static constexpr int nobody = 0, several = -1;

  int kernel = nobody;  ///< The one kernel that reads the value.
  bool in_memory = false;
  std::int64_t sliced = 0;  ///< The elements of its own slices.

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

bool reduces_across_memory(const Tensor& x) {
  if (op_of<Reduce>(x) == nullptr || op_of<Reshape>(input_of(x)) == nullptr) return false;
  const Tensor &rows = input_of(x), &moved = input_of(rows);
  const auto* op = op_of<Transpose>(moved);
  if (op == nullptr || always_equal(rows.dim(-1), moved.dim(-1))) return false;
  const auto innermost = std::ranges::find(op->order, moved.rank() - 1) - op->order.begin();
  const Dims outside = sub_shape(moved.dims(), static_cast<int>(innermost) + 1, moved.rank());
  return example_of(element_count(outside)) >= example_of(rows.dim(-1));
}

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
    const bool repeats = demand.sliced > 0 && !is_widening(value) &&
                         demand.sliced / most_repeats > example_of(element_count(value.dims()));
    if (is_computed(node) && (demand.in_memory || shared || repeats)) {
      boundaries.insert(&node);
      demand = {++kernels};
    }
    const bool passes_on =
        (is_computed(node) && !reduces_across_memory(value)) || node.as<ViewOp>() != nullptr;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.inputs[i]) continue;
      Demand& of_input = demands[&node.inputs[i].node()];
      of_input.add(passes_on ? demand : Demand{++kernels});
      of_input.in_memory = of_input.in_memory || reads_from_memory(node, i);
      if (node.as<Slice>() != nullptr) of_input.sliced += example_of(element_count(value.dims()));
    }
  }
  return boundaries;
}

}  // namespace warploom::compile
