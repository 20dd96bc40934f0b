#include "import/onnx/call.h"

#include <algorithm>

#include "formats/limits.h"
#include "warploom/control_flow.h"

namespace warploom::onnx {

bool Call::has(std::size_t index) const {
  return index < node.inputs.size() && !node.inputs[index].empty();
}

const Value& Call::value(std::size_t index) const {
  require(has(index), "input {} is missing", index);
  return inputs[index];
}

const Tensor& Call::operator[](std::size_t index) const {
  require(static_cast<bool>(value(index).tensor), "'{}' is not a tensor", node.inputs[index]);
  return inputs[index].tensor;
}

Dim Call::size_from(const Tensor& count) const {
  if (const std::optional<Dims> known = size_folder.known_dims_of(count)) return known->at(0);
  if (!size_folder.reads_data()) refuse_data("a size that depends on data");
  return warploom::size_from(count);
}

Dims Call::known_dims(std::size_t index) const {
  const Tensor& x = (*this)[index];
  require(ir::can_fit(element_count(x.dims()), max_list), "'{}' has more than {} elements",
          node.inputs[index], max_list);
  if (std::optional<Dims> dims = size_folder.dims_of(x)) return *dims;
  if (!is_float(x.dtype())) {
    refuse_data(
        fmt::format("a shape or branch that depends on data, as '{}' does,", node.inputs[index]));
  }
  const Array array = known(index).to(DType::i64);
  return Shape(array.values<std::int64_t>().begin(), array.values<std::int64_t>().end());
}

Dim Call::known_dim(std::size_t index) const {
  const Dims values = known_dims(index);
  require(values.size() == 1, "'{}' must have one element", node.inputs[index]);
  return values[0];
}

Array Call::known(std::size_t index) const {
  if (std::optional<Array> array = folder.value_of((*this)[index])) return *array;
  refuse("a setting that depends on data, as '{}' does,", node.inputs[index]);
}

Integers Call::known_integers(std::size_t index) const { return known_dims(index).numbers(); }

std::vector<float> Call::known_floats(std::size_t index) const {
  const Array array = known(index).to(DType::f32);
  return {array.values<float>().begin(), array.values<float>().end()};
}

std::int64_t Call::known_integer(std::size_t index) const { return known_dim(index); }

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

Dims Call::dims(std::string_view name, std::size_t index) const {
  if (has(index)) return known_dims(index);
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

void refuse_data(std::string_view what) {
  fail(ErrorKind::unsupported, "{} has no graph of fixed sizes; a GraphRunner runs such a model",
       what);
}

Tensor along(const Tensor& x, int axis, int rank) {
  return reshape(x, with_size(Dims(rank, 1), axis, element_count(x.dims())));
}

}  // namespace warploom::onnx
