#include "ir/evaluate.h"

#include <array>
#include <numeric>
#include <unordered_map>

#include "base/fail.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "ir/routine.h"

namespace warploom::ir {
namespace {

using Index = std::vector<std::int64_t>;

struct Values {
  Shape shape;
  std::vector<Number> elements;

  std::int64_t position(const Index& index) const {
    std::int64_t flat = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (index[axis] < 0 || index[axis] >= shape[axis]) {
        reject("index {} is out of range for an axis of size {}", index[axis], shape[axis]);
      }
      flat = flat * shape[axis] + index[axis];
    }
    return flat;
  }
  Number operator[](const Index& index) const { return elements[position(index)]; }
};

using Operands = std::vector<const Values*>;

template <typename Visit>
void for_each_index(const Shape& shape, const Visit& visit) {
  Index index(shape.size());
  for (std::int64_t left = element_count(shape); left > 0; --left) {
    visit(index);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

template <typename Element>
Values tabulate(const Shape& shape, const Element& element) {
  Values result{shape, {}};
  result.elements.reserve(element_count(shape));
  for_each_index(shape, [&](const Index& index) { result.elements.push_back(element(index)); });
  return result;
}

Values from_array(const Array& array) {
  std::int64_t next = 0;
  return tabulate(array.shape(), [&](const Index&) {
    return read_element(array.dtype(), array.bytes().data(), next++);
  });
}

Array to_array(const Values& values, DType dtype) {
  Array array(dtype, values.shape);
  std::byte* data = array.mutable_bytes().data();
  for (std::int64_t i = 0; i < array.size(); ++i) write_element(dtype, data, i, values.elements[i]);
  return array;
}

/// The element of a view's input that stands at `index` of its result.
Index source_index(const Node& node, Index index) {
  const Shape& source = node.inputs[0].shape();
  if (const auto* transpose = node.as<Transpose>()) {
    const Index permuted = index;
    for (std::size_t i = 0; i < index.size(); ++i) index[transpose->order[i]] = permuted[i];
  } else if (const auto* slice = node.as<Slice>()) {
    index[slice->axis] = slice->begin + index[slice->axis] * slice->step;
  } else if (const auto* unfold = node.as<Unfold>()) {
    const int axis = unfold->axis;
    index[axis] = index[axis] * unfold->step + index[axis + 1] * unfold->dilation;
    index.erase(index.begin() + axis + 1);
  } else {
    for (std::size_t i = 0; i < index.size(); ++i) index[i] = source[i] == 1 ? 0 : index[i];
  }
  return index;
}

Values elementwise(ScalarOp op, const TensorType& type, DType source, const Operands& operands) {
  std::size_t next = 0;
  return tabulate(type.shape, [&](const Index&) {
    std::array<Number, 3> scalars{};
    for (std::size_t i = 0; i < operands.size(); ++i) scalars.at(i) = operands[i]->elements[next];
    ++next;
    return evaluate(op, type.dtype, std::span(scalars).first(operands.size()), source);
  });
}

Values reduce(ReduceOp op, const TensorType& type, const Values& x) {
  auto row = x.elements.begin();
  return tabulate(type.shape, [&](const Index&) {
    const auto first = std::exchange(row, row + x.shape.back());
    return std::accumulate(first + 1, row, *first, [&](Number a, Number b) {
      return evaluate(combiner(op), type.dtype, std::array{a, b});
    });
  });
}

Values dot(const Shape& shape, const Operands& operands) {
  const Values &a = *operands[0], &b = *operands[1];
  // x87 arithmetic on infinities and NaNs is very slow, so the products are taken as doubles.
  const std::vector<double> lhs(a.elements.begin(), a.elements.end());
  const std::vector<double> rhs(b.elements.begin(), b.elements.end());
  const std::int64_t k = a.shape[2];
  return tabulate(shape, [&](const Index& i) {
    const auto row = lhs.begin() + (i[0] * shape[1] + i[1]) * k;
    const auto matrix =
        operands.size() == 3 ? static_cast<std::int64_t>(operands[2]->elements[i[0]]) : i[0];
    return std::inner_product(row, row + k, rhs.begin() + (matrix * shape[2] + i[2]) * k, 0.0);
  });
}

Values concatenate(int axis, const Shape& shape, const Operands& parts) {
  return tabulate(shape, [&](Index index) {
    auto part = parts.begin();
    while (index[axis] >= (*part)->shape[axis]) index[axis] -= (*part++)->shape[axis];
    return (**part)[index];
  });
}

Values write_cache(const Operands& operands) {
  Values cache = *operands[0];
  const Values &values = *operands[1], &slots = *operands[2], &positions = *operands[3];
  for_each_index(values.shape, [&](const Index& i) {
    const auto slot = static_cast<std::int64_t>(slots[{i[0]}]);
    const auto position = static_cast<std::int64_t>(positions[{i[0], i[2]}]);
    cache.elements[cache.position({slot, i[1], position, i[3]})] = values[i];
  });
  return cache;
}

Values read_port(const Input& port, const ArraysByName& inputs) {
  const auto given = inputs.find(port.label);
  if (given == inputs.end() && port.is_state) {
    return from_array(Array(port.type.dtype, port.type.shape.numbers()));
  }
  if (given == inputs.end() || given->second.type() != port.type) {
    reject("evaluation needs a {} array for '{}'", to_string(port.type), port.label);
  }
  return from_array(given->second);
}

Values evaluate_node(const Node& node, const Operands& x, const ArraysByName& inputs) {
  const TensorType type = node.types[0].type();
  if (const auto* port = node.as<Input>()) return read_port(*port, inputs);
  if (const auto* leaf = node.as<Constant>()) return from_array(leaf->value);
  if (const auto* leaf = node.as<Regrouped>()) return from_array((*leaf->maker)());
  if (const auto* leaf = node.as<Hoisted>()) {
    return from_array(evaluate(Graph().output("weight", leaf->source)).at("weight"));
  }
  if (const auto* leaf = node.as<Literal>()) {
    return tabulate(type.shape, [&](const Index&) { return leaf->value; });
  }
  if (const auto* leaf = node.as<Iota>()) {
    const std::int64_t first = leaf->first;
    return tabulate(type.shape, [&](const Index& i) { return first + i[0]; });
  }
  if (const auto* op = node.as<Elementwise>()) {
    return elementwise(op->op, type, node.inputs[0].dtype(), x);
  }
  if (node.as<Quantise>() != nullptr) return from_array(to_array(*x[0], DType::f32).to(type.dtype));
  if (const auto* op = node.as<Reduce>()) return reduce(op->op, type, *x[0]);
  if (node.as<Dot>() != nullptr) return dot(type.shape, x);
  if (node.as<Reshape>() != nullptr) return {type.shape, x[0]->elements};
  if (node.as<ViewOp>() != nullptr) {
    return tabulate(type.shape, [&](const Index& i) { return (*x[0])[source_index(node, i)]; });
  }
  if (const auto* op = node.as<Concat>()) return concatenate(op->axis, type.shape, x);
  if (const auto* op = node.as<Take>()) {
    return tabulate(type.shape, [&](Index i) {
      i[op->axis] = static_cast<std::int64_t>((*x[1])[i]);
      return (*x[0])[i];
    });
  }
  if (node.as<CacheWrite>() != nullptr) return write_cache(x);
  fail(ErrorKind::internal, "{} has no evaluation", node.op->name());
}

std::vector<Values> evaluate_routine(const Node& node, const Operands& x) {
  std::vector<Numbers> numbers;
  for (const Values* operand : x) numbers.push_back(operand ? operand->elements : Numbers());
  std::vector<Values> results;
  for (Numbers& result : node.as<Routine>()->define(node.inputs, numbers)) {
    results.push_back({node.types[results.size()].shape.numbers(), std::move(result)});
  }
  return results;
}

const std::string& state_name(const Tensor& version) {
  const Node* node = &version.node();
  while (node->as<Input>() == nullptr) node = &node->inputs[0].node();
  return node->as<Input>()->label;
}

}  // namespace

ArraysByName evaluate(const Graph& graph, const ArraysByName& inputs) {
  const Graph lowered = lower(graph);
  std::unordered_map<const Node*, std::vector<Values>> values;
  const auto values_of = [&](const Tensor& x) { return &values.at(&x.node())[x.result()]; };
  ArraysByName results;
  for (const Tensor& reached : topological_order(roots_of(lowered))) {
    const Tensor value = Node::sibling(reached, 0);
    const Node& node = value.node();
    Operands operands;
    for (const Tensor& input : node.inputs) operands.push_back(input ? values_of(input) : nullptr);
    if (node.as<Routine>() != nullptr) {
      values[&node] = evaluate_routine(node, operands);
    } else {
      values[&node].push_back(evaluate_node(node, operands, inputs));
    }
    if (is_state_version(value) && (!node.inputs.empty() || !results.contains(state_name(value)))) {
      results[state_name(value)] = to_array(*values_of(value), value.dtype());
    }
  }
  for (const auto& [name, tensor] : lowered.outputs()) {
    results[name] = to_array(*values_of(tensor), tensor.dtype());
  }
  return results;
}

}  // namespace warploom::ir
