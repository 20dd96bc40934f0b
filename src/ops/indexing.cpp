#include "warploom/ops/indexing.h"

#include "ir/array_routines.h"
#include "ir/primitives.h"
#include "ops/helpers.h"
#include "warploom/ops/shapes.h"
#include "warploom/ops/sorting.h"

namespace warploom {
namespace {

using namespace ir;
using namespace ops;

Tensor wide_indices(std::string_view op, const Tensor& indices) {
  check(is_integer(indices.dtype()), op, {indices}, "the indices must be integers");
  return cast(indices, DType::i64);
}

Tensor expanded_updates(std::string_view op, const Tensor& x, const Operand& updates,
                        const Dims& shape) {
  const Tensor values = as_tensor(updates, x.dtype());
  check(broadcasts_to(values.dims(), shape), op, {x, values}, "the updates must broadcast to {}",
        to_string(shape));
  return expand(values, shape);
}

/// The routine, on x and updates of any one type. `lines` is the shape that it takes x in.
Tensor scatter_lines(const Tensor& x, const Dims& lines, const Tensor& indices,
                     const Tensor& updates, ScatterOptions options) {
  const auto apply = [&](const Tensor& target, const Tensor& values, std::optional<ScalarOp> op) {
    const Tensor rows = reshape(values, with_size(lines, 1, indices.dim(1)));
    return reshape(make<Scatter>({reshape(target, lines), indices, rows}, op, options.from_end),
                   x.dims());
  };
  const ScatterMode mode = options.mode;
  if (mode == ScatterMode::replace) return apply(x, updates, std::nullopt);
  if (mode == ScatterMode::min || mode == ScatterMode::max) {
    const ScalarOp op = mode == ScatterMode::min ? ScalarOp::min : ScalarOp::max;
    return from_comparable(apply(comparable(x), comparable(updates), op), x.dtype());
  }
  const DType wide = comparable(x).dtype();
  const ScalarOp op = mode == ScatterMode::add ? ScalarOp::add : ScalarOp::mul;
  return cast(apply(cast(x, wide), cast(updates, wide), op), x.dtype());
}

/// Tuples [..., k] of indices into axes of these sizes, as row-major positions [...]. A tuple that
/// is out of range gives -1.
Tensor positions(std::string_view op, const Tensor& tuples, const Dims& sizes, bool from_end) {
  const Dims places = sub_shape(tuples.dims(), 0, -1);
  Tensor position = full(places, 0, DType::i64), valid = full({}, 1, DType::boolean);
  for (std::int64_t i = 0; i < std::ssize(sizes); ++i) {
    Tensor index = reshape(slice(wide_indices(op, tuples), -1, i, i + 1), places);
    if (from_end) index = wrap_indices(index, sizes[i]);
    position = position * sizes[i] + index;
    valid = logical_and(valid, logical_and(index >= 0, index < sizes[i]));
  }
  return where(valid, position, -1);
}

/// The axis after the last that the tuples index.
int end_of_tuples(std::string_view op, const Tensor& x, const Tensor& tuples, int first) {
  check(first >= 0 && first < tuples.rank() && tuples.size(-1) <= x.rank() - first, op, {x, tuples},
        "the tuples do not fit x");
  return static_cast<int>(first + tuples.size(-1));
}

Tensor update_from(const Tensor& x, const Tensor& block, const Dims& starts, int axis) {
  if (axis == x.rank()) return block;
  const Dim begin = axis < std::ssize(starts) ? starts[axis] : Dim(0),
            end = begin + block.dim(axis);
  check(can_fit(0, begin) && can_fit(end, x.dim(axis)), "slice_update", {block},
        "from {} on, the block does not fit axis {}, of size {}", begin, axis, x.dim(axis));
  std::vector<Tensor> parts{update_from(slice(x, axis, begin, end), block, starts, axis + 1)};
  if (!always_equal(begin, 0)) parts.insert(parts.begin(), slice(x, axis, 0, begin));
  if (!always_equal(end, x.dim(axis))) parts.push_back(slice(x, axis, end, x.dim(axis)));
  return concat(parts, axis);
}

Tensor range_from(std::string_view op, const Tensor& start, const Dim& count) {
  check(can_equal(product(start.dims()), 1), op, {start}, "the start must have one element");
  return reshape(wide_indices(op, start), {}) + arange(count, DType::i64);
}

}  // namespace

Tensor scatter(const Tensor& x, const Tensor& indices, const Operand& updates, int axis,
               ScatterOptions options) {
  axis = resolve_axis("scatter", x, axis);
  return scatter_lines(
      x, around(x.dims(), axis),
      reshape(wide_indices("scatter", indices), {1, product(indices.dims()), 1}),
      expanded_updates("scatter", x, updates, replacing(x.dims(), axis, indices.dims())), options);
}

Tensor put_along(const Tensor& x, const Tensor& indices, const Operand& updates, int axis,
                 ScatterOptions options) {
  axis = resolve_axis("put_along", x, axis);
  check(indices.rank() == x.rank() &&
            broadcasts_to(with_size(indices.dims(), axis, 1), with_size(x.dims(), axis, 1)),
        "put_along", {x, indices}, "the ranks must be equal, and all axes but {} must broadcast",
        axis);
  const Dims shape = with_size(x.dims(), axis, indices.dim(axis));
  // Indices that all rows or all columns share are given once, even if they come expanded.
  const Tensor given = op_of<Expand>(indices) != nullptr ? input_of(indices) : indices;
  const Dims own = around(given.dims(), axis);
  Dims needed = shape;
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis && always_equal(own[other < axis ? 0 : 2], 1)) needed[other] = 1;
  }
  return scatter_lines(
      x, around(x.dims(), axis),
      reshape(expand(wide_indices("put_along", given), needed), around(needed, axis)),
      expanded_updates("put_along", x, updates, shape), options);
}

Tensor gather_nd(const Tensor& x, const Tensor& tuples, int batch_axes, bool from_end) {
  const int end = end_of_tuples("gather_nd", x, tuples, batch_axes);
  const Dims batch = sub_shape(x.dims(), 0, batch_axes), rest = sub_shape(x.dims(), end, x.rank());
  const Dims indexed = sub_shape(x.dims(), batch_axes, end);
  check(can_equal(batch, sub_shape(tuples.dims(), 0, batch_axes)), "gather_nd", {x, tuples},
        "the batch axes differ");
  const Tensor rows =
      reshape(positions("gather_nd", tuples, indexed, from_end),
              {product(batch), product(sub_shape(tuples.dims(), batch_axes, -1)), 1});
  return reshape(take_along(reshape(x, {product(batch), product(indexed), product(rest)}), rows, 1),
                 sub_shape(tuples.dims(), 0, -1) + rest);
}

Tensor scatter_nd(const Tensor& x, const Tensor& tuples, const Operand& updates,
                  ScatterOptions options) {
  const int end = end_of_tuples("scatter_nd", x, tuples, 0);
  const Dims indexed = sub_shape(x.dims(), 0, end), rest = sub_shape(x.dims(), end, x.rank());
  const Tensor rows = positions("scatter_nd", tuples, indexed, options.from_end);
  return scatter_lines(
      x, {1, product(indexed), product(rest)}, reshape(rows, {1, product(rows.dims()), 1}),
      expanded_updates("scatter_nd", x, updates, rows.dims() + rest), {options.mode});
}

Tensor wrap_indices(const Tensor& indices, const Dim& size) {
  const Tensor wide = wide_indices("wrap_indices", indices);
  return where(wide < 0, wide + size, wide);
}

Tensor slice_update(const Tensor& x, const Tensor& block, const Dims& starts) {
  check(block.rank() == x.rank() && std::ssize(starts) <= x.rank(), "slice_update", {x, block},
        "needs a block of the rank of x, and at most one start for each axis");
  return update_from(x, cast(block, x.dtype()), starts, 0);
}

Tensor dynamic_slice(const Tensor& x, int axis, const Tensor& start, const Dim& count) {
  return gather(x, range_from("dynamic_slice", start, count), axis);
}

Tensor dynamic_slice_update(const Tensor& x, const Tensor& block, int axis, const Tensor& start) {
  constexpr std::string_view op = "dynamic_slice_update";
  check(block.rank() == x.rank(), op, {x, block}, "needs a block of the rank of x");
  return scatter(x, range_from(op, start, block.dim(resolve_axis(op, x, axis))), block, axis);
}

Tensor reverse_prefixes(const Tensor& x, const Tensor& lengths, int axis) {
  axis = resolve_axis("reverse_prefixes", x, axis);
  const Tensor ends = wide_indices("reverse_prefixes", lengths);
  const Tensor places = along(arange(x.dim(axis), DType::i64), axis, x.rank());
  return take_along(x, where(places < ends, ends - 1 - places, places), axis);
}

Tensor one_hot(const Tensor& indices, const Dim& depth, int axis, DType dtype) {
  const Tensor index = unsqueeze(wide_indices("one_hot", indices), axis);
  return cast(equal(index, along(arange(depth, DType::i64), axis, index.rank())), dtype);
}

// A stable sort of the flags brings the positions of the true ones to the front.
Counted nonzero(const Tensor& x) {
  const Tensor flags = flatten(cast(x, DType::boolean)), count = sum(flags, {0});
  const Dim& n = flags.dim(0);
  Tensor rest = where(arange(n, DType::i64) < count, argsort(flags, 0, true), 0);
  std::vector<Tensor> coordinates(x.rank());
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    coordinates[axis] = axis > 0 ? rest % x.dim(axis) : rest;
    rest = rest / x.dim(axis);
  }
  return {x.rank() > 0 ? stack(coordinates, 1) : full({1, 0}, 0, DType::i64), count};
}

}  // namespace warploom
