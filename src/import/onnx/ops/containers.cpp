// Sequences and optionals. Their lengths are known during import, and only tensors reach the IR.

#include <algorithm>

#include "import/onnx/operators.h"
#include "warploom/ops/shapes.h"

namespace warploom::onnx {
namespace {

/// Input `index`, counted from the front: an item, or with `past_end` also the place after them.
std::int64_t position(const Call& call, std::size_t index, bool past_end) {
  const std::int64_t size = std::ssize(items_of(call.value(0))), last = past_end ? size : size - 1;
  const std::int64_t given = call.has(index) ? call.known_integer(index) : last;
  require(given >= -size && given <= last && last >= 0, "there is no position {} among {} items",
          given, size);
  return given < 0 ? given + size : given;
}

Values insert(const Call& call) {
  Values items = items_of(call.value(0));
  items.insert(items.begin() + position(call, 2, true), call.value(1));
  return {make_sequence(std::move(items))};
}

Values erase(const Call& call) {
  Values items = items_of(call.value(0));
  items.erase(items.begin() + position(call, 1, false));
  return {make_sequence(std::move(items))};
}

Values concat_items(const Call& call) {
  const Values& items = items_of(call.value(0));
  require(!items.empty(), "the sequence is empty");
  if (!call.flag("new_axis")) return translate_as("Concat", call, items, call.node.attributes);
  return {stacked(items, call.axis(items[0].tensor.rank() + 1, {}))};
}

Values split_to_sequence(const Call& call) {
  const Tensor& x = call[0];
  const int axis = call.axis(x.rank(), 0);
  const std::int64_t size = x.size(axis);
  Integers sizes = call.has(1) ? call.known_integers(1) : Integers{1};
  if (!call.has(1) || call[1].rank() == 0) {
    const std::int64_t each = sizes[0];
    require(each > 0, "the size of a part is {}", each);
    if (size / each > max_unrolled_steps) refuse("a sequence of {} items", size / each);
    sizes.assign(size / each, each);
    if (size % each != 0) sizes.push_back(size % each);
  }
  Values items;
  std::int64_t begin = 0;
  for (const std::int64_t part : sizes) {
    require(part >= 0 && part <= size - begin, "{} does not split {}", to_string(sizes), size);
    Dims shape = with_size(x.dims(), axis, part);
    if (!call.has(1) && !call.flag("keepdims", true)) shape.erase(shape.begin() + axis);
    items.push_back(reshape(slice(x, axis, begin, begin + part), shape));
    begin += part;
  }
  require(begin == size, "{} does not split {}", to_string(sizes), size);
  return {make_sequence(std::move(items))};
}

bool has_element(const Call& call) {
  return call.has(0) && (call.value(0).tensor || call.value(0).sequence);
}

Values element(const Call& call) {
  require(has_element(call), "the optional is empty");
  return {call.value(0)};
}

}  // namespace

Value make_sequence(Values items) {
  if (std::ssize(items) > max_unrolled_steps) refuse("a sequence of {} items", items.size());
  require(std::ranges::all_of(items, [](const Value& x) { return static_cast<bool>(x.tensor); }),
          "a sequence holds only tensors");
  Value value;
  value.sequence = std::make_shared<const Values>(std::move(items));
  return value;
}

const Values& items_of(const Value& sequence) {
  require(sequence.sequence != nullptr, "needs a sequence");
  return *sequence.sequence;
}

Value stacked(const Values& parts, int axis) {
  std::vector<Tensor> tensors;
  for (const Value& part : parts) tensors.push_back(part.tensor);
  return stack(tensors, axis);
}

Operators container_operators() {
  using C = const Call&;
  return {
      {"Identity", [](C c) { return Values{c.value(0)}; }},
      {"Optional", [](C c) { return Values{c.has(0) ? c.value(0) : Value()}; }, "type"},
      {"OptionalHasElement", [](C c) { return full({}, has_element(c) ? 1 : 0, DType::boolean); }},
      {"OptionalGetElement", element},
      {"SequenceEmpty", [](C /*c*/) { return Values{make_sequence({})}; }, "dtype"},
      {"SequenceConstruct", [](C c) { return Values{make_sequence(c.inputs)}; }},
      {"SequenceInsert", insert},
      {"SequenceErase", erase},
      {"SequenceAt", [](C c) { return Values{items_of(c.value(0))[position(c, 1, false)]}; }},
      {"SequenceLength",
       [](C c) { return constant(Array(Shape{}, Integers{std::ssize(items_of(c.value(0)))})); }},
      {"ConcatFromSequence", concat_items, "axis new_axis"},
      {"SplitToSequence", split_to_sequence, "axis keepdims"},
  };
}

}  // namespace warploom::onnx
