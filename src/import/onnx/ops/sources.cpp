// Ops that make values from attributes and shapes, and those that pass a value on.

#include <algorithm>

#include "import/onnx/operators.h"
#include "warploom/ops/linalg.h"
#include "warploom/ops/signal.h"

namespace warploom::onnx {
namespace {

Tensor constant_node(const Call& call) {
  require(call.node.attributes.size() == 1, "needs one attribute");
  const auto& [name, given] = *call.node.attributes.begin();
  if (given.array) return constant(*given.array, call.node.name);
  const Array list = name.starts_with("value_int")
                         ? Array({std::ssize(given.integers)}, given.integers)
                         : Array({std::ssize(given.floats)}, given.floats);
  return constant(name.ends_with('s') ? list : list.reshaped({}));
}

Tensor constant_of_shape(const Call& call) {
  const Array value =
      call.has("value") ? call.attribute("value").array.value_or(Array()) : Array(DType::f32, {1});
  require(value.size() == 1, "the value must have one element");
  return expand(constant(value.reshaped({})), call.known_dims(0));
}

Tensor shape_of(const Call& call) {
  const std::int64_t rank = call[0].rank();
  const auto place = [&](std::int64_t axis) {
    return static_cast<int>(std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  const int begin = place(call.integer("start", 0)), end = place(call.integer("end", rank));
  return tensor_of(sub_shape(call[0].dims(), begin, std::max(begin, end)));
}

Dim range_length(const Call& call) {
  const auto whole = [&](std::size_t index) { return call.size_folder.dims_of(call[index]); };
  if (const auto first = whole(0), end = whole(1), step = whole(2); first && end && step) {
    const std::int64_t stride = step->at(0);
    require(stride != 0, "the step is zero");
    return greater(-((first->at(0) - end->at(0)) / stride), 0);
  }
  // Floats divide in their own precision: otherwise 0.3 / 0.1 would be a little over 3.
  const Tensor steps = ceil((widened(call[1]) - widened(call[0])) / widened(call[2]));
  return call.size_from(cast(maximum(steps, 0), DType::i64));
}

Tensor range(const Call& call) {
  for (const std::size_t index : {0, 1, 2}) {
    require(ir::always_equal(element_count(call[index].dims()), 1), "needs three scalars");
  }
  const Dim count = range_length(call);
  require(!count.is_number() || count <= max_size, "the step is zero, or the range is too long");
  const DType dtype = call[0].dtype();
  const Tensor steps = arange(count, is_float(dtype) ? ir::working_type(dtype) : DType::i64);
  return cast(reshape(call[0], {}) + steps * reshape(call[2], {}), dtype);
}

Tensor eye_like(const Call& call) {
  const Tensor& x = call[0];
  require(x.rank() == 2, "needs a matrix");
  return eye(x.dim(0), x.dim(1), scalar(call.integer("k", 0)),
             call.has("dtype") ? call.dtype("dtype") : x.dtype());
}

Tensor window_node(const Call& call, const std::vector<double>& terms) {
  return cosine_window(call.known_integer(0), terms, call.flag("periodic", true),
                       call.has("output_datatype") ? call.dtype("output_datatype") : DType::f32);
}

Tensor hamming_node(const Call& call) {
  const double alpha = call.opset < 29 ? 25.0 / 46 : 0.54;
  return window_node(call, {call.number("alpha", alpha), call.number("beta", 1 - alpha)});
}

Values dropout(const Call& call) {
  const bool trains = call.has(2) && call.known_integer(2) != 0;
  if (trains && (!call.has(1) || call.known_floats(1) != std::vector{0.0F})) {
    refuse("training_mode");
  }
  return {call[0], full(call[0].dims(), 1, call.opset < 10 ? call[0].dtype() : DType::boolean)};
}

}  // namespace

Operators source_operators() {
  using C = const Call&;
  constexpr std::string_view window = "periodic output_datatype";
  return {
      {"Constant", constant_node, "value value_int value_ints value_float value_floats"},
      {"ConstantOfShape", constant_of_shape, "value"},
      {"Shape", shape_of, "start end"},
      {"Size", [](C c) { return scalar(element_count(c[0].dims())); }},
      {"Range", range, "stash_type"},
      {"EyeLike", eye_like, "dtype k"},
      {"HannWindow", [](C c) { return window_node(c, {0.5, 0.5}); }, window},
      {"HammingWindow", hamming_node, "periodic output_datatype alpha beta"},
      {"BlackmanWindow", [](C c) { return window_node(c, {0.42, 0.5, 0.08}); }, window},
      {"CastLike", [](C c) { return cast(c[0], c[1].dtype()); }, "saturate round_mode"},
      {"Dropout", dropout, "ratio seed is_test"},
  };
}

}  // namespace warploom::onnx
