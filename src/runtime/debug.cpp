#include "warploom/debug.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <unordered_map>

#include "base/fail.h"
#include "ir/constant_facts.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "ir/rules.h"
#include "warploom/ops.h"

namespace warploom {
namespace {

std::string number_of(std::size_t place, const Tensor& x) {
  return x.node().types.size() == 1 ? fmt::format("%{}", place)
                                    : fmt::format("%{}.{}", place, x.result());
}

/// Every result of every node, inputs first, under the number that a listing gives it.
std::vector<NamedTensor> numbered_values(const Graph& graph) {
  std::vector<NamedTensor> values;
  std::size_t place = 0;
  for (const Tensor& x : ir::topological_order(ir::roots_of(graph))) {
    for (int result = 0; result < std::ssize(x.node().types); ++result) {
      const Tensor value = ir::Node::sibling(x, result);
      values.push_back({number_of(place, value), value});
    }
    ++place;
  }
  return values;
}

std::string describe_value(const NamedTensor& value) {
  const ir::Node& node = value.tensor.node();
  const bool is_leaf = node.as<ir::Input>() != nullptr || ir::is_array(*node.op);
  const std::string name = is_leaf ? node.op->attributes() : node.label ? *node.label : "";
  return fmt::format("{} {}{}, a {}{}", node.op->name(), value.name,
                     name.empty() ? "" : " ('" + name + "')", to_string(value.tensor.spec()),
                     ir::describe_operands(node.inputs));
}

}  // namespace

Graph with_outputs(const Graph& graph, const std::vector<std::string>& names) {
  const std::vector<NamedTensor> values = numbered_values(graph);
  Graph wider = graph;
  for (const std::string& name : names) {
    if (std::ranges::count(wider.outputs(), name, &NamedTensor::name) > 0) continue;
    const auto found = std::find_if(values.rbegin(), values.rend(), [&](const NamedTensor& value) {
      const auto& label = value.tensor.node().label;
      return value.name == name || (label && *label == name);
    });
    if (found == values.rend()) {
      fail(ErrorKind::not_found,
           "the graph has no value '{}'; its listing at the stage hir shows them all", name);
    }
    wider.output(name, found->tensor);
  }
  return wider;
}

std::optional<std::string> first_not_finite(const Graph& graph, const NamedArrays& inputs,
                                            const Device& device, const CompileOptions& options) {
  std::vector<NamedTensor> values = numbered_values(graph);
  std::erase_if(values, [](const NamedTensor& value) {
    return !is_float(value.tensor.dtype()) || ir::op_of<ir::ViewOp>(value.tensor) != nullptr;
  });
  // The largest magnitude is NaN if any element is.
  Graph probed = graph;
  for (const auto& [name, x] : values)
    probed.output("peak of " + name, max(abs(x), ir::identity_order(x.rank())));
  const NamedArrays results = Function(probed, device, options)(inputs);

  const auto has = [](const Array& array, auto is_wrong) {
    if (!is_float(array.dtype())) return false;
    const Array wide = array.to(DType::f64);
    return std::ranges::any_of(wide.values<double>(), is_wrong);
  };
  const auto first = [&](std::string_view what, auto is_wrong) -> std::optional<std::string> {
    for (const NamedTensor& value : values) {
      if (has(results.at("peak of " + value.name), is_wrong))
        return fmt::format("the first {} is in {}", what, describe_value(value));
    }
    return std::nullopt;
  };
  if (auto found = first("NaN", [](double x) { return std::isnan(x); })) return found;
  const auto is_infinite = [&](const NamedTensor& output) {
    return has(results.at(output.name), [](double x) { return std::isinf(x); });
  };
  if (std::ranges::none_of(graph.outputs(), is_infinite)) return std::nullopt;
  return first("infinity", [](double peak) { return std::isinf(peak) && peak > 0; });
}

}  // namespace warploom
