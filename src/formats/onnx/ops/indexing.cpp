#include <algorithm>

#include "formats/onnx/operators.h"

namespace warploom::onnx {
namespace {

/// Indices counted from the front. One that is out of range stays so.
Tensor from_front(const Tensor& indices, std::int64_t size) {
  require(is_integer(indices.dtype()), "the indices must be integers");
  const Tensor wide = cast(indices, DType::i64);
  return where(wide < 0, wide + size, wide);
}

/// The same, looked up among all that are possible, so that the run reports any other.
Tensor checked(const Tensor& indices, std::int64_t size) {
  return gather(arange(size, DType::i64), from_front(indices, size));
}

Values gather_node(const Call& call) {
  const Value &x = call.value(0), &indices = call.value(1);
  const int axis = call.axis(x.rank(), 0);
  const std::int64_t size = x.shape()[axis];
  const Shape shape =
      sub_shape(x.shape(), 0, axis) + indices.shape() + sub_shape(x.shape(), axis + 1, x.rank());
  if (element_count(shape) == 0) return {Value(TensorType{x.type.dtype, shape})};
  // One fixed index is a view.
  if (const auto fixed =
          element_count(indices.shape()) == 1 ? constant_value(call[1]) : std::nullopt) {
    const std::int64_t index = fixed->to(DType::i64).values<std::int64_t>()[0];
    require(index >= -size && index < size, "index {} is out of range for size {}", index, size);
    const std::int64_t begin = index < 0 ? index + size : index;
    return {reshape(slice(call[0], axis, begin, begin + 1), shape)};
  }
  return {gather(call[0], from_front(call[1], size), axis)};
}

/// The part of x that `indices` covers, on every axis but one.
Tensor covered(Tensor x, const Tensor& indices, int axis) {
  require(x.rank() == indices.rank(), "the indices must have the rank of the data");
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis) x = slice(x, other, 0, indices.size(other));
  }
  return x;
}

Tensor gather_elements(const Call& call) {
  const int axis = call.axis(call[0].rank(), 0);
  return take_along(covered(call[0], call[1], axis), from_front(call[1], call[0].size(axis)), axis);
}

/// Tuples [..., k] of indices into axes of these sizes, as row-major positions [..., 1].
Tensor positions(const Tensor& tuples, const Shape& sizes) {
  Tensor position = full({}, 0, DType::i64);
  for (std::int64_t i = 0; i < std::ssize(sizes); ++i) {
    position = position * sizes[i] + checked(slice(tuples, -1, i, i + 1), sizes[i]);
  }
  return position;
}

/// The axis after the last that the tuples index.
int end_of_tuples(const Tensor& x, const Tensor& tuples, std::int64_t first) {
  require(first >= 0 && first < tuples.rank() && tuples.size(-1) <= x.rank() - first,
          "the indices {} do not fit {}", to_string(tuples.shape()), to_string(x.shape()));
  return static_cast<int>(first + tuples.size(-1));
}

Tensor gather_nd(const Call& call) {
  const Tensor &x = call[0], &tuples = call[1];
  const int end = end_of_tuples(x, tuples, call.integer("batch_dims", 0));
  const int first = end - static_cast<int>(tuples.size(-1));
  const Shape batch = sub_shape(x.shape(), 0, first), indexed = sub_shape(x.shape(), first, end);
  require(batch == sub_shape(tuples.shape(), 0, first), "the batch axes differ");
  const Tensor rows =
      take_along(reshape(x, {element_count(batch), element_count(indexed), -1}),
                 reshape(positions(tuples, indexed), {element_count(batch), -1, 1}), 1);
  return reshape(rows, sub_shape(tuples.shape(), 0, -1) + sub_shape(x.shape(), end, x.rank()));
}

/// Writes updates [..., u] to `places` [..., u] along the last axis of x [..., n]. The IR cannot
/// scatter, so each place looks through the updates for its own.
Tensor scatter(const Call& call, const Tensor& x, const Tensor& places, const Tensor& updates) {
  const std::string_view how = call.choice("reduction", {"none", "add", "mul", "max", "min"});
  const Tensor hits = equal(unsqueeze(places, -2), unsqueeze(arange(x.size(-1), DType::i64), -1));
  if (how == "none") {
    const Tensor last = max(where(hits, arange(places.size(-1)), -1), {-1});
    return where(last < 0, x, take_along(updates, relu(last), -1));
  }
  const auto terms = [&](const Operand& other) {
    return where(hits, unsqueeze(updates, -2), other);
  };
  if (how == "add") return x + cast(sum(terms(0), {-1}), x.dtype());
  if (how == "mul") return x * reshape(product(terms(1)), x.shape());
  const Tensor all = terms(unsqueeze(x, -1));
  return how == "max" ? maximum(x, max(all, {-1})) : minimum(x, min(all, {-1}));
}

Tensor scatter_elements(const Call& call) {
  const Tensor& x = call[0];
  const int axis = call.axis(x.rank(), 0);
  require(call[1].shape() == call[2].shape() && call[1].rank() == x.rank(),
          "the indices and updates must have one shape, of the data's rank");
  Tensor places = checked(call[1], x.size(axis)), updates = call[2];
  for (int other = 0; other < x.rank(); ++other) {
    if (other == axis) continue;
    places = pad(places, other, 0, x.size(other) - places.size(other), -1);
    updates = pad(updates, other, 0, x.size(other) - updates.size(other));
  }
  const auto swapped = [&](const Tensor& y) { return swap_axes(y, axis, -1); };
  return swapped(scatter(call, swapped(x), swapped(places), swapped(updates)));
}

Tensor scatter_nd(const Call& call) {
  if (call.value(2).is_empty()) return call[0];
  const Tensor &x = call[0], &tuples = call[1];
  const int end = end_of_tuples(x, tuples, 0);
  const Shape row = sub_shape(x.shape(), end, x.rank());
  require(call[2].shape() == sub_shape(tuples.shape(), 0, -1) + row,
          "the updates {} do not fit the indices", to_string(call[2].shape()));
  const auto columns = [&](const Tensor& y) {
    return swap_axes(reshape(y, {-1, element_count(row)}), 0, 1);
  };
  const Tensor places = reshape(positions(tuples, sub_shape(x.shape(), 0, end)), {1, -1});
  return reshape(swap_axes(scatter(call, columns(x), places, columns(call[2])), 0, 1), x.shape());
}

Tensor one_hot(const Call& call) {
  const int rank = call[0].rank() + 1, axis = call.axis(rank, -1);
  const std::int64_t depth = call.known_integer(1);
  require(call[2].shape() == Shape{2}, "needs two values");
  const Tensor index = unsqueeze(from_front(cast(call[0], DType::i64), depth), axis);
  return where(equal(index, along(arange(depth, DType::i64), axis, rank)), slice(call[2], 0, 1, 2),
               slice(call[2], 0, 0, 1));
}

Values triangle(const Call& call) {
  if (call.value(0).is_empty()) return {call.value(0)};
  const Tensor& x = call[0];
  const Tensor diagonal = arange(x.size(-1), DType::i64) - unsqueeze(arange(x.size(-2)), 1);
  const Operand k = call.has(1) ? Operand(reshape(call[1], {})) : Operand(0);
  return {
      where(call.flag("upper", true) ? diagonal >= k : diagonal <= k, x, full({}, 0, x.dtype()))};
}

Tensor reverse_sequence(const Call& call) {
  const Tensor& x = call[0];
  const std::vector<int> axes =
      resolve_axes({call.integer("batch_axis", 1), call.integer("time_axis", 0)}, x.rank());
  const Tensor lengths = along(call[1], axes[0], x.rank());
  const Tensor time = along(arange(x.size(axes[1])), axes[1], x.rank());
  return take_along(x, where(time < lengths, lengths - 1 - time, time), axes[1]);
}

/// The row-major positions of the elements of a known input that are not zero.
Integers true_positions(const Call& call, std::size_t index) {
  const Array known = call.known(index).to(DType::f64);
  const auto values = known.values<double>();
  Integers found;
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (values[i] != 0) found.push_back(i);
  }
  return found;
}

Values non_zero(const Call& call) {
  const Integers found = true_positions(call, 0);
  const Shape& shape = call.value(0).shape();
  Integers indices;
  for (int axis = 0, rank = call.value(0).rank(); axis < rank; ++axis) {
    const std::int64_t stride = element_count(sub_shape(shape, axis + 1, rank));
    for (const std::int64_t position : found) indices.push_back(position / stride % shape[axis]);
  }
  return {Value(Array({std::ssize(shape), std::ssize(found)}, indices))};
}

Values compress(const Call& call) {
  const Tensor x = call.has("axis") ? call[0] : reshape(call[0], {-1});
  const int axis = call.axis(x.rank(), 0);
  const Integers kept = true_positions(call, 1);
  if (kept.empty()) return {Value(TensorType{x.dtype(), with_size(x.shape(), axis, 0)})};
  return {gather(x, table(kept), axis)};
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Gather", gather_node, "axis"},
      {"GatherElements", gather_elements, "axis"},
      {"GatherND", gather_nd, "batch_dims"},
      {"Scatter", scatter_elements, "axis"},
      {"ScatterElements", scatter_elements, "axis reduction"},
      {"ScatterND", scatter_nd, "reduction"},
      {"OneHot", one_hot, "axis"},
      {"Trilu", triangle, "upper"},
      {"ReverseSequence", reverse_sequence, "batch_axis time_axis"},
      {"NonZero", non_zero},
      {"Compress", compress, "axis"},
  };
}

}  // namespace warploom::onnx
