#include "warploom/control_flow.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "ir/polynomial.h"
#include "ir/primitives.h"
#include "ir/rules.h"
#include "ir/subgraphs.h"
#include "warploom/ops.h"

namespace warploom {
namespace {

using namespace ir;

/// Adds what `results` take from the enclosing graph to `parameters`, and to the op's sizes. That
/// graph's nodes are those up to the serial number `mark`. Its weights are not passed in: the
/// subgraph uses them as its own.
void capture(const Tensors& results, std::uint64_t mark, Tensors& parameters, ControlFlow& op) {
  std::unordered_set<const Node*> variable;
  const auto is_variable = [&](const Tensor& x) { return x && variable.contains(&x.node()); };
  for (const Tensor& x : dependency_order(results, [](const Tensor&) { return false; })) {
    if (op_of<Input>(x) != nullptr || op_of<ControlFlow>(x) != nullptr ||
        std::ranges::any_of(x.node().inputs, is_variable)) {
      variable.insert(&x.node());
    }
  }
  std::map<std::string, Dim> outer_sizes;
  const auto note_sizes = [&](const Node& node) {
    for_each_symbol(node, [&](const Atom& size) {
      if (!size.source || size.source.node().serial > mark) return;
      outer_sizes.try_emplace(size.key, symbol(size));
    });
  };
  const auto is_outside = [&](const Tensor& x) {
    if (!is_variable(x) || (x.node().serial > mark && op_of<Input>(x) == nullptr)) return false;
    const auto is_it = [&](const Tensor& known) { return same(known, x); };
    if (std::ranges::none_of(parameters, is_it)) parameters.push_back(x);
    return true;
  };
  for (const Tensor& x : dependency_order(results, is_outside)) note_sizes(x.node());
  for (const Tensor& x : parameters) note_sizes(x.node());
  for (const auto& [name, size] : outer_sizes) op.outer_sizes.push_back(size);
}

/// Gives a new name to each size in `types` that `values` do not share. False if there is none.
bool open_differing_axes(std::string_view name, Types& types, const Tensors& values,
                         std::vector<ControlFlow::OpenAxis>& open_axes) {
  const auto is_alike = [](const TensorSpec& type, const Tensor& x) {
    return x && x.dtype() == type.dtype && x.dims().size() == type.shape.size();
  };
  if (!std::ranges::equal(types, values, is_alike)) {
    std::string wanted;
    for (const TensorSpec& type : types) wanted += (wanted.empty() ? "" : ", ") + to_string(type);
    reject("{}: the results must have the number, types and ranks of {}{}", name, wanted,
           describe_operands(values));
  }
  const std::size_t before = open_axes.size();
  for (int value = 0; value < std::ssize(types); ++value) {
    for (int axis = 0; axis < values[value].rank(); ++axis) {
      const auto is_it = [&](const auto& open) { return open.value == value && open.axis == axis; };
      Dim& size = types[value].shape[axis];
      if (always_equal(size, values[value].dim(axis)) || std::ranges::any_of(open_axes, is_it)) {
        continue;
      }
      size = data_symbol({});
      open_axes.push_back({value, axis});
    }
  }
  return open_axes.size() > before;
}

Types types_of(const Tensors& values) {
  Types types;
  for (const Tensor& x : values) types.push_back(x.spec());
  return types;
}

/// The node's values, whose open sizes are read from its further results.
Tensors results_of(const std::shared_ptr<const ControlFlow>& op, const Tensor& condition,
                   Tensors operands) {
  if (op->value_types.empty()) reject("{}: needs at least one value", op->name());
  operands.insert(operands.begin(), condition);
  Tensors results = make_results(op, std::move(operands));
  Types types = op->value_types;
  auto size = results.begin() + std::ssize(types);
  for (const auto& [value, axis] : op->open_axes) types[value].shape[axis] = size_from(*size++);
  results.resize(types.size());
  for (std::size_t i = 0; i < types.size(); ++i) results[i] = reshape(results[i], types[i].shape);
  return results;
}

}  // namespace

Dim size_from(const Tensor& count) {
  if (!is_integer(count.dtype()) || !can_equal(element_count(count.dims()), 1)) {
    reject("size_from: needs one integer, not {}", to_string(count.spec()));
  }
  return data_symbol(count);
}

Tensors cond(const Tensor& condition, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false) {
  const std::uint64_t mark = Node::next_serial();
  const auto op = std::make_shared<Branch>();
  op->if_true.results = if_true();
  op->if_false.results = if_false();
  op->value_types = types_of(op->if_true.results);
  open_differing_axes(op->name(), op->value_types, op->if_false.results, op->open_axes);
  Tensors operands;
  for (const Subgraph* side : {&op->if_true, &op->if_false})
    capture(side->results, mark, operands, *op);
  op->if_true.parameters = op->if_false.parameters = operands;
  return results_of(op, condition, operands);
}

Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                   const std::function<Tensors(const Tensors&)>& body, const Tensors& values) {
  const Tensor first_condition = condition(values);
  const std::uint64_t mark = Node::next_serial();
  const auto op = std::make_shared<Loop>();
  auto& [parameters, results] = op->body;
  op->value_types = types_of(values);
  // A size that the body changes gets a name, which may show that it changes another.
  do {
    parameters.clear();
    for (const auto& [dtype, shape] : op->value_types)
      parameters.push_back(input("%value", dtype, shape));
    results = body(parameters);
  } while (open_differing_axes(op->name(), op->value_types, results, op->open_axes));
  results.insert(results.begin(), condition(results));
  capture(results, mark, parameters, *op);
  Tensors operands = parameters;
  std::ranges::copy(values, operands.begin());
  return results_of(op, first_condition, std::move(operands));
}

}  // namespace warploom
