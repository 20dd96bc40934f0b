#include "import/onnx/size_folding.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/evaluate.h"
#include "ir/polynomial.h"
#include "ir/rewrite.h"
#include "ir/rules.h"
#include "ir/subgraphs.h"
#include "warploom/ops.h"

namespace warploom::onnx {
namespace {

using namespace ir;

// A deeper chain is no arithmetic on shapes, and would overflow the stack.
constexpr int max_depth = 400;

// What is read back is first clamped to this, which still means "to the end" to a Slice.
constexpr std::int64_t largest_read = std::int64_t{1} << 40;

bool is_small(const Tensor& x) {
  return x.dims().are_numbers() && element_count(x.dims()) <= max_folded_input;
}

bool holds(DType dtype, const Dim& value) {
  // Floats count in steps of one up to 2 to the power of their significant bits.
  const int bits = dtype == DType::bf16  ? 8
                   : dtype == DType::f16 ? 11
                   : dtype == DType::f32 ? 24
                                         : 53;
  const auto [least, most] =
      is_float(dtype) ? std::pair<Number, Number>(-std::ldexp(1, bits), std::ldexp(1, bits))
                      : range_of(dtype);
  return dtype == DType::i64 ||
         (can_fit(static_cast<std::int64_t>(least), value) &&
          can_fit(value, static_cast<std::int64_t>(std::min<Number>(most, INT64_MAX))));
}

std::optional<Dim> divided(ScalarOp op, DType dtype, const Dim& a, const Dim& b) {
  // Tensors round towards zero, and dims downwards.
  if (!can_fit(0, a) || !can_fit(1, b)) return std::nullopt;
  if (op == ScalarOp::mod) return a % b;
  if (is_float(dtype) && !always_equal(a % b, 0)) return std::nullopt;
  return a / b;
}

std::optional<Dim> applied(ScalarOp op, DType dtype, const Dims& x) {
  using enum ScalarOp;
  switch (op) {
    case cast: return dtype == DType::boolean ? Dim(x[0] != 0) : x[0];
    case floor:
    case ceil:
    case round: return x[0];
    case neg: return -x[0];
    case abs: return greater(x[0], -x[0]);
    case add: return x[0] + x[1];
    case sub: return x[0] - x[1];
    case mul: return x[0] * x[1];
    case div:
    case mod: return divided(op, dtype, x[0], x[1]);
    case min:
    case logical_and: return lesser(x[0], x[1]);
    case max:
    case logical_or: return greater(x[0], x[1]);
    case logical_not: return 1 - x[0];
    case equal: return x[0] == x[1];
    case not_equal: return x[0] != x[1];
    case less: return x[0] < x[1];
    case less_equal: return x[0] <= x[1];
    case select: return x[0] != 0 ? x[1] : x[2];
    default: return std::nullopt;
  }
}

bool needs_examples(ScalarOp op, DType result) {
  return result == DType::boolean || op == ScalarOp::select || op == ScalarOp::div ||
         op == ScalarOp::mod;
}

}  // namespace

std::optional<Dims> SizeFolder::dims_of(const Tensor& x) {
  may_read_back_ = reads_data_;
  return elements_of(x);
}

std::optional<Dims> SizeFolder::known_dims_of(const Tensor& x) {
  may_read_back_ = false;
  return elements_of(x);
}

Tensor SizeFolder::simplified(const Tensor& x) {
  if (is_float(x.dtype()) || !is_small(x) || is_empty(x) || facts_of(x).origin != Origin::sizes)
    return x;
  const std::optional<Dims> dims = known_dims_of(x);
  return dims ? reshape(cast(tensor_of(*dims), x.dtype()), x.dims()) : x;
}

SizeFolder::Facts& SizeFolder::facts_of(const Tensor& x) {
  const auto is_known = [&](const Tensor& y) { return facts_.contains(&y.node()); };
  if (is_known(x)) return facts_.at(&x.node());
  for (const Tensor& y : topological_order({x}, is_known)) {
    Origin origin = y.node().has_fixed_sizes() ? Origin::constants : Origin::sizes;
    if (op_of<Input>(y) != nullptr || op_of<ControlFlow>(y) != nullptr) origin = Origin::inputs;
    for (const Tensor& input : y.node().inputs) {
      if (input) origin = std::max(origin, facts_.at(&input.node()).origin);
    }
    facts_[&y.node()] = {.value = y, .origin = origin};
  }
  return facts_.at(&x.node());
}

std::optional<Dims> SizeFolder::elements_of(const Tensor& x) {
  depth_ = 0;
  Dims dims(element_count(x.shape()));
  for (std::int64_t index = 0; index < std::ssize(dims); ++index) {
    const std::optional<Dim> dim = element(x, index);
    if (!dim) return std::nullopt;
    dims[index] = *dim;
  }
  return dims;
}

std::optional<Dim> SizeFolder::element(const Tensor& x, std::int64_t index) {
  Facts& facts = facts_of(x);
  const std::pair key{x.result(), index};
  auto& known = may_read_back_ ? facts.read_back : facts.elements;
  if (const auto found = known.find(key); found != known.end()) return found->second;

  std::optional<Dim> dim = number(x, index);
  if (!dim && facts.origin != Origin::constants && is_small(x) && depth_ < max_depth) {
    ++depth_;
    dim = derive(x, index);
    --depth_;
  }
  if (!dim && may_read_back_ && !is_float(x.dtype())) {
    const Tensor one = cast(slice(reshape(x, {-1}), 0, index, index + 1), DType::i64);
    dim = data_symbol(minimum(maximum(one, -largest_read), largest_read),
                      {-largest_read, largest_read});
  }
  if (dim) known[key] = *dim;
  return dim;
}

std::optional<Dim> SizeFolder::number(const Tensor& x, std::int64_t index) {
  Facts& facts = facts_of(x);
  if (facts.origin == Origin::sizes) return std::nullopt;
  const auto [entry, is_new] = facts.numbers.try_emplace(x.result());
  if (is_new) {
    const bool has_other_way = reads_data_ && facts.origin == Origin::inputs;
    entry->second = has_other_way ? numbers_.steady_value_of(x) : numbers_.value_of(x);
  }
  if (!entry->second) return std::nullopt;
  const Number value = read_element(x.dtype(), entry->second->bytes().data(), index);
  if (!holds_exactly(DType::i64, value)) return std::nullopt;
  return static_cast<std::int64_t>(value);
}

std::optional<Dim> SizeFolder::derive(const Tensor& x, std::int64_t index) {
  const ir::Node& node = x.node();
  if (const auto* op = node.as<Iota>()) return op->first + index;
  if (const auto* op = node.as<Elementwise>()) return computed(x, op->op, index);
  if (!std::ranges::all_of(node.inputs, [](const Tensor& y) { return !y || is_small(y); }))
    return std::nullopt;
  if (const auto* op = node.as<Composite>()) {
    std::vector<Tensor>& definition = facts_of(x).definition;
    if (definition.empty()) definition = op->decompose(node.inputs);
    return element(definition[x.result()], index);
  }
  if (const auto* op = node.as<Reduce>(); op != nullptr && !is_empty(input_of(x))) {
    const std::int64_t extent = input_of(x).size(-1);
    std::optional<Dim> total = element(input_of(x), index * extent);
    for (std::int64_t i = 1; i < extent && total; ++i) {
      const std::optional<Dim> next = element(input_of(x), index * extent + i);
      total = next ? applied(combiner(op->op), x.dtype(), {*total, *next}) : next;
    }
    return total;
  }
  const bool moves =
      node.as<ViewOp>() != nullptr || node.as<Concat>() != nullptr || node.as<Take>() != nullptr;
  return moves && node.has_fixed_sizes() ? moved(x, index) : std::nullopt;
}

// The op is evaluated on the numbers of its operands' elements, which shows where each one goes.
std::optional<Dim> SizeFolder::moved(const Tensor& x, std::int64_t index) {
  std::vector<Place>& sources = facts_of(x).sources;
  if (sources.empty()) {
    std::vector<Tensor> inputs = x.node().inputs;
    for (int operand = 0; operand < std::ssize(inputs); ++operand) {
      Tensor& input = inputs[operand];
      std::vector<std::int64_t> values(element_count(input.shape()));
      for (std::int64_t i = 0; i < std::ssize(values); ++i) {
        const bool is_index = op_of<Take>(x) != nullptr && operand == 1;
        const std::optional<Dim> value =
            is_index ? element(input, i) : operand * max_folded_input + i;
        if (!value || !value->is_number()) return std::nullopt;
        values[i] = *value;
      }
      input = constant(Array(input.shape(), values));
    }
    const Array places = evaluate(Graph().output("places", with_inputs(x, inputs))).at("places");
    for (const std::int64_t place : places.values<std::int64_t>()) {
      sources.push_back({static_cast<int>(place / max_folded_input), place % max_folded_input});
    }
  }
  return element(input_of(x, sources[index].operand), sources[index].index);
}

std::optional<Dim> SizeFolder::computed(const Tensor& x, ScalarOp op, std::int64_t index) {
  Dims operands;
  for (const Tensor& input : x.node().inputs) {
    const std::optional<Dim> operand = element(input, index);
    if (!operand || (needs_examples(op, x.dtype()) && !has_example(*operand))) return std::nullopt;
    operands.push_back(*operand);
  }
  const std::optional<Dim> result = applied(op, x.dtype(), operands);
  return result && holds(x.dtype(), *result) ? result : std::nullopt;
}

Tensor tensor_of(const Dims& dims) {
  if (dims.are_numbers()) return constant(Array({std::ssize(dims)}, dims.numbers()));
  std::vector<Tensor> parts;
  for (const Dim& dim : dims) parts.push_back(reshape(scalar(dim), {1}));
  return concat(parts, 0);
}

Dim lesser(const Dim& a, const Dim& b) {
  if (!has_example(a) || !has_example(b)) return min(a, b);
  return a <= b ? a : b;
}

Dim greater(const Dim& a, const Dim& b) {
  if (!has_example(a) || !has_example(b)) return max(a, b);
  return b <= a ? a : b;
}

Dim from_front(const Dim& place, const Dim& size) {
  if (has_example(place)) return place < 0 ? place + size : place;
  return place + size * min(max(-place, 0), 1);
}

}  // namespace warploom::onnx
