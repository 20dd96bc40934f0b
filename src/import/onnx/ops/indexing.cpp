#include "warploom/ops/indexing.h"

#include "import/onnx/operators.h"
#include "warploom/ops/linalg.h"
#include "warploom/ops/shapes.h"
#include "warploom/ops/sorting.h"

namespace warploom::onnx {
namespace {

Tensor gather_node(const Call& call) {
  const Tensor &x = call[0], &indices = call[1];
  const int axis = call.axis(x.rank(), 0);
  const Dim& size = x.dim(axis);
  // One fixed index is a view.
  if (const auto fixed = ir::always_equal(element_count(indices.dims()), 1)
                             ? constant_value(indices)
                             : std::nullopt) {
    const std::int64_t index = fixed->to(DType::i64).values<std::int64_t>()[0];
    require(index >= -size && index < size, "index {} is out of range for size {}", index, size);
    const Dim begin = index < 0 ? index + size : Dim(index);
    return unflatten(slice(x, axis, begin, begin + 1), axis, indices.dims());
  }
  return gather(x, wrap_indices(indices, size), axis);
}

/// The part of x that `indices` covers, on every axis but one.
Tensor covered(Tensor x, const Tensor& indices, int axis) {
  require(x.rank() == indices.rank(), "the indices must have the rank of the data");
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis) x = slice(x, other, 0, indices.dim(other));
  }
  return x;
}

Tensor gather_elements(const Call& call) {
  const int axis = call.axis(call[0].rank(), 0);
  return take_along(covered(call[0], call[1], axis), wrap_indices(call[1], call[0].dim(axis)),
                    axis);
}

Tensor gather_nd_node(const Call& call) {
  return gather_nd(call[0], call[1], static_cast<int>(call.sizes("batch_dims", 1, 0)[0]),
                   /*from_end=*/true);
}

ScatterOptions scatter_options(const Call& call) {
  return {call.named<ScatterMode>("reduction", {"none", "add", "mul", "min", "max"}),
          /*from_end=*/true};
}

Tensor scatter_elements(const Call& call) {
  const int axis = call.axis(call[0].rank(), 0);
  require(call[1].dims() == call[2].dims(), "the indices and updates must have one shape");
  const Tensor part = covered(call[0], call[1], axis);
  return slice_update(call[0], put_along(part, call[1], call[2], axis, scatter_options(call)), {});
}

Tensor one_hot_node(const Call& call) {
  const std::int64_t depth = call.known_integer(1);
  require(call[2].dims() == Dims{2}, "needs two values");
  const Tensor hot = one_hot(wrap_indices(cast(call[0], DType::i64), depth), depth,
                             call.axis(call[0].rank() + 1, -1), DType::boolean);
  return where(hot, slice(call[2], 0, 1, 2), slice(call[2], 0, 0, 1));
}

Tensor triangle(const Call& call) {
  const Operand k = call.has(1) ? Operand(reshape(call[1], {})) : Operand(0);
  return call.flag("upper", true) ? triu(call[0], k) : tril(call[0], k);
}

Tensor reverse_sequence(const Call& call) {
  const Tensor& x = call[0];
  const std::vector<int> axes =
      resolve_axes({call.integer("batch_axis", 1), call.integer("time_axis", 0)}, x.rank());
  return reverse_prefixes(x, along(call[1], axes[0], x.rank()), axes[1]);
}

/// The coordinates [count, rank] of the elements that are not zero.
Tensor true_places(const Call& call, const Tensor& x) {
  const auto [places, count] = nonzero(x);
  return slice(places, 0, 0, call.size_from(count));
}

Tensor compress(const Call& call) {
  const Tensor x = call.has("axis") ? call[0] : flatten(call[0]);
  return gather(x, squeeze(true_places(call, flatten(call[1])), 1), call.axis(x.rank(), 0));
}

Values unique_node(const Call& call) {
  const Tensor x = call.has("axis") ? call[0] : flatten(call[0]);
  const int axis = call.axis(x.rank(), 0);
  const Unique found = unique(x, axis, call.flag("sorted", true));
  const Dim count = call.size_from(found.count);
  return {slice(found.values, axis, 0, count), slice(found.first, 0, 0, count), found.inverse,
          slice(found.counts, 0, 0, count)};
}

}  // namespace

Operators indexing_operators() {
  using C = const Call&;
  return {
      {"Gather", gather_node, "axis"},
      {"GatherElements", gather_elements, "axis"},
      {"GatherND", gather_nd_node, "batch_dims"},
      {"Scatter", scatter_elements, "axis"},
      {"ScatterElements", scatter_elements, "axis reduction"},
      {"ScatterND", [](C c) { return scatter_nd(c[0], c[1], c[2], scatter_options(c)); },
       "reduction"},
      {"OneHot", one_hot_node, "axis"},
      {"Trilu", triangle, "upper"},
      {"ReverseSequence", reverse_sequence, "batch_axis time_axis"},
      {"NonZero", [](C c) { return swap_axes(true_places(c, c[0]), 0, 1); }},
      {"Compress", compress, "axis"},
      {"Unique", unique_node, "axis sorted"},
  };
}

}  // namespace warploom::onnx
