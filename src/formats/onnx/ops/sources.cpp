// Ops that make values from attributes and shapes, and those that pass a value on.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "formats/onnx/operators.h"
#include "ir/scalar_op.h"

namespace warploom::onnx {
namespace {

Values constant_node(const Call& call) {
  require(call.node.attributes.size() == 1, "needs one attribute");
  const auto& [name, given] = *call.node.attributes.begin();
  if (given.array) return {Value(*given.array, call.node.name)};
  const Array list = name.starts_with("value_int")
                         ? Array({std::ssize(given.integers)}, given.integers)
                         : Array({std::ssize(given.floats)}, given.floats);
  return {Value(name.ends_with('s') ? list : list.reshaped({}))};
}

Values constant_of_shape(const Call& call) {
  const Shape shape = call.known_integers(0);
  const Array value =
      call.has("value") ? call.attribute("value").array.value_or(Array()) : Array(DType::f32, {1});
  require(value.size() == 1, "the value must have one element");
  if (element_count(shape) == 0) return {Value(TensorType{value.dtype(), shape})};
  return {expand(constant(value.reshaped({})), shape)};
}

Values shape_of(const Call& call) {
  const Shape& shape = call.value(0).shape();
  const std::int64_t rank = std::ssize(shape);
  const auto place = [&](std::int64_t axis) {
    return static_cast<int>(std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  const int begin = place(call.integer("start", 0)), end = place(call.integer("end", rank));
  const Shape sizes = sub_shape(shape, begin, std::max(begin, end));
  return {Value(Array({std::ssize(sizes)}, sizes))};
}

Values range(const Call& call) {
  const auto number = [&](std::size_t index) {
    const Array array = call.known(index);
    require(array.size() == 1, "needs three scalars");
    return ir::read_element(array.dtype(), array.bytes().data(), 0);
  };
  const DType dtype = call[0].dtype();
  const ir::Number span = number(1) - number(0), step = number(2);
  // Floats divide in their own precision: otherwise 0.3 / 0.1 would be a little over 3.
  const auto rounded = [&](ir::Number x) {
    return is_float(dtype) ? ir::evaluate(ir::ScalarOp::cast, ir::working_type(dtype), {&x, 1}) : x;
  };
  const ir::Number count = std::ceil(rounded(rounded(span) / step));
  require(step != 0 && count <= max_size, "the step is zero, or the range is too long");
  if (count <= 0) return {Value(TensorType{dtype, {0}})};
  const Tensor steps =
      arange(static_cast<std::int64_t>(count), is_float(dtype) ? ir::working_type(dtype) : dtype);
  return {cast(reshape(call[0], {}) + steps * reshape(call[2], {}), dtype)};
}

Tensor eye_like(const Call& call) {
  const Tensor& x = call[0];
  require(x.rank() == 2, "needs a matrix");
  const Tensor diagonal = arange(x.size(1), DType::i64) - unsqueeze(arange(x.size(0)), 1);
  return cast(equal(diagonal, table(Integers{call.integer("k", 0)})),
              call.has("dtype") ? call.dtype("dtype") : x.dtype());
}

/// a - b cos(t) + c cos(2t), over one turn of t.
Tensor cosine_window(const Call& call, double a, double b, double c) {
  const std::int64_t size = call.known_integer(0);
  const double period = static_cast<double>(size) - (call.flag("periodic", true) ? 0 : 1);
  const DType dtype = call.has("output_datatype") ? call.dtype("output_datatype") : DType::f32;
  const Tensor angle = arange(size, ir::working_type(dtype)) * (2 * std::numbers::pi / period);
  return cast(a - b * cos(angle) + c * cos(2 * angle), dtype);
}

Tensor hamming_window(const Call& call) {
  const double alpha = call.opset < 29 ? 25.0 / 46 : 0.54;
  return cosine_window(call, call.number("alpha", alpha), call.number("beta", 1 - alpha), 0);
}

Values cast_like(const Call& call) {
  const DType dtype = call.value(1).type.dtype;
  if (call.value(0).is_empty()) return {Value(TensorType{dtype, call.value(0).shape()})};
  return {cast(call[0], dtype)};
}

Values dropout(const Call& call) {
  const bool trains = call.has(2) && call.known_integer(2) != 0;
  if (trains && (!call.has(1) || call.known_floats(1) != std::vector{0.0F})) {
    refuse("training_mode");
  }
  return {call[0], full(call[0].shape(), 1, call.opset < 10 ? call[0].dtype() : DType::boolean)};
}

}  // namespace

Operators source_operators() {
  using C = const Call&;
  constexpr std::string_view window = "periodic output_datatype";
  return {
      {"Constant", constant_node, "value value_int value_ints value_float value_floats"},
      {"ConstantOfShape", constant_of_shape, "value"},
      {"Shape", shape_of, "start end"},
      {"Size",
       [](C c) { return constant(Array(Shape{}, Integers{element_count(c.value(0).shape())})); }},
      {"Range", range, "stash_type"},
      {"EyeLike", eye_like, "dtype k"},
      {"HannWindow", [](C c) { return cosine_window(c, 0.5, 0.5, 0); }, window},
      {"HammingWindow", hamming_window, "periodic output_datatype alpha beta"},
      {"BlackmanWindow", [](C c) { return cosine_window(c, 0.42, 0.5, 0.08); }, window},
      {"CastLike", cast_like, "saturate round_mode"},
      {"Dropout", dropout, "ratio seed is_test"},
  };
}

}  // namespace warploom::onnx
