#include "formats/onnx/call.h"

#include <algorithm>

#include "formats/limits.h"

namespace warploom::onnx {

Value::Value(const Array& array, const std::string& name) : type(array.type()) {
  if (array.size() > 0) tensor = constant(array, name);
}

bool Call::has(std::size_t index) const {
  return index < node.inputs.size() && !node.inputs[index].empty();
}

const Value& Call::value(std::size_t index) const {
  require(has(index), "input {} is missing", index);
  return inputs[index];
}

Tensor Call::operator[](std::size_t index) const {
  const Value& x = value(index);
  require(x.is_tensor(), "'{}' is not a tensor", node.inputs[index]);
  return x.is_empty() ? full(x.shape(), 0, x.type.dtype) : x.tensor;
}

Dim Call::size_from(const Tensor& count) const {
  if (std::optional<Array> array = folder.value_of(count)) return array->values<std::int64_t>()[0];
  refuse("a size that depends on data");
}

Array Call::known(std::size_t index) const {
  const Value& x = value(index);
  if (x.is_empty()) return {x.type.dtype, x.shape()};
  if (std::optional<Array> array = folder.value_of((*this)[index])) return *array;
  refuse("a shape or branch that depends on data, as '{}' does,", node.inputs[index]);
}

Integers Call::known_integers(std::size_t index) const {
  const Array array = known(index).to(DType::i64);
  return {array.values<std::int64_t>().begin(), array.values<std::int64_t>().end()};
}

std::vector<float> Call::known_floats(std::size_t index) const {
  const Array array = known(index).to(DType::f32);
  return {array.values<float>().begin(), array.values<float>().end()};
}

std::int64_t Call::known_integer(std::size_t index) const {
  const Integers values = known_integers(index);
  require(values.size() == 1, "'{}' must have one element", node.inputs[index]);
  return values[0];
}

const Attribute& Call::attribute(std::string_view name) const {
  const auto found = node.attributes.find(name);
  require(found != node.attributes.end(), "the attribute {} is missing", name);
  return found->second;
}

std::int64_t Call::integer(std::string_view name, std::optional<std::int64_t> fallback) const {
  if (fallback && !has(name)) return *fallback;
  require(attribute(name).integers.size() == 1, "the attribute {} must be an integer", name);
  return attribute(name).integers[0];
}

double Call::number(std::string_view name, double fallback) const {
  if (!has(name)) return fallback;
  require(attribute(name).floats.size() == 1, "the attribute {} must be a float", name);
  return attribute(name).floats[0];
}

DType Call::dtype(std::string_view name) const {
  if (const std::optional<DType> dtype = dtype_for(integer(name))) return *dtype;
  refuse("the type {}", element_type_name(integer(name)));
}

std::string_view Call::choice(std::string_view name,
                              const std::vector<std::string_view>& words) const {
  if (!has(name)) return words[0];
  const std::vector<std::string>& given = attribute(name).strings;
  require(given.size() == 1, "the attribute {} must be a string", name);
  if (std::ranges::count(words, given[0]) == 0) refuse("{}={}", name, given[0]);
  return given[0];
}

int Call::axis(int rank, std::optional<std::int64_t> fallback) const {
  return resolve_axes({integer("axis", fallback)}, rank)[0];
}

Integers Call::sizes(std::string_view name, std::size_t count, std::int64_t least) const {
  Integers sizes = has(name) ? attribute(name).integers : Integers(count, least);
  const auto fits = [&](std::int64_t size) { return size >= least && size <= max_size; };
  require(sizes.size() == count && std::ranges::all_of(sizes, fits),
          "{} must be {} sizes from {} to {}, and is {}", name, count, least, max_size,
          to_string(sizes));
  return sizes;
}

Integers Call::list(std::string_view name, std::size_t index) const {
  if (has(index)) return known_integers(index);
  return has(name) ? attribute(name).integers : Integers();
}

std::vector<int> resolve_axes(const Integers& axes, int rank) {
  formats::check_shape(Shape(rank, 1));
  std::vector<int> resolved;
  for (const std::int64_t axis : axes) {
    require(axis >= -rank && axis < rank, "there is no axis {} among {}", axis, rank);
    resolved.push_back(static_cast<int>(axis < 0 ? axis + rank : axis));
    require(std::ranges::count(resolved, resolved.back()) == 1, "axis {} is named twice", axis);
  }
  return resolved;
}

Tensor along(const Tensor& x, int axis, int rank) {
  return reshape(x, with_size(Shape(rank, 1), axis, -1));
}

}  // namespace warploom::onnx
