#include "compile/weight_analysis.h"

#include <algorithm>

#include "ir/constant_facts.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "ir/routine.h"

namespace warploom::compile {

bool is_costly(const ir::Node& node) {
  if (const auto* each = node.as<ir::Elementwise>()) return ir::traits(each->op).costly;
  if (node.as<ir::Composite>() != nullptr) return node.op->name() != "gather";
  return node.as<ir::Reduce>() != nullptr || node.as<ir::Dot>() != nullptr ||
         node.as<ir::Routine>() != nullptr;
}

WeightAnalysis::WeightAnalysis(const Graph& graph) {
  for (const Tensor& value : ir::topological_order(ir::roots_of(graph))) {
    const ir::Node& node = value.node();
    Origin origin = Origin::formula;
    if (ir::is_array(*node.op) || is_costly(node)) origin = Origin::weights;
    if (node.as<ir::Input>() != nullptr || !node.has_fixed_sizes()) origin = Origin::inputs;
    for (const Tensor& input : node.inputs) {
      if (input) origin = std::max(origin, origins_.at(&input.node()));
    }
    origins_.emplace(&node, origin);
  }
}

}  // namespace warploom::compile
