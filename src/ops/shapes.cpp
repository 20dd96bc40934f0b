#include "warploom/ops/shapes.h"

#include "ir/primitives.h"
#include "ops/helpers.h"
#include "warploom/ops/indexing.h"
#include "warploom/ops/math.h"
#include "warploom/ops/reductions.h"

namespace warploom {
namespace {

using namespace ir;
using namespace ops;

/// The elements of an axis of `size` that padded `places` show.
Tensor shown_at(const Tensor& places, const Dim& size, PadMode mode) {
  if (mode == PadMode::edge) return clip(places, 0, size - 1);
  if (mode == PadMode::wrap) return remainder(places, size);
  const Dim turn = mode == PadMode::reflect ? 2 * size - 2 : 2 * size - 1;
  const Tensor phase = remainder(places, mode == PadMode::reflect ? turn : turn + 1);
  return minimum(phase, turn - phase);
}

}  // namespace

// From the nearer end, so that both are exact.
Tensor linspace(double first, double last, const Dim& count, DType dtype) {
  const Tensor i = arange(count, working_type(dtype)), steps = scalar(max(count - 1, 1), i.dtype());
  const Tensor step = (last - first) / steps;
  return cast(where(2 * i < steps, first + i * step, last - (steps - i) * step), dtype);
}

std::vector<Tensor> meshgrid(const std::vector<Tensor>& vectors) {
  std::vector<Tensor> grids;
  for (const Tensor& vector : vectors) {
    check(vector.rank() == 1, "meshgrid", vectors, "needs vectors");
    grids.push_back(
        along(vector, static_cast<int>(grids.size()), static_cast<int>(vectors.size())));
  }
  return broadcast(std::move(grids));
}

std::vector<Tensor> broadcast(std::vector<Tensor> tensors) {
  Dims shape;
  for (const Tensor& x : tensors) {
    const std::optional<Dims> joint = broadcast_shapes(shape, x.dims());
    check(joint.has_value(), "broadcast", tensors, "the shapes do not broadcast");
    shape = joint.value_or(shape);
  }
  for (Tensor& x : tensors) x = expand(x, shape);
  return tensors;
}

Tensor squeeze(const Tensor& x, int axis) {
  axis = resolve_axis("squeeze", x, axis);
  check(can_equal(x.dim(axis), 1), "squeeze", {x}, "axis {} does not have size 1", axis);
  return reshape(x, replacing(x.dims(), axis, {}));
}

Tensor flatten(const Tensor& x, int first, int last) {
  if (x.rank() == 0) return reshape(x, {1});
  const int begin = resolve_axis("flatten", x, first), end = resolve_axis("flatten", x, last) + 1;
  check(begin < end, "flatten", {x}, "axis {} comes after axis {}", first, last);
  return reshape(x, sub_shape(x.dims(), 0, begin) + Dims{product(sub_shape(x.dims(), begin, end))} +
                        sub_shape(x.dims(), end, x.rank()));
}

Tensor unflatten(const Tensor& x, int axis, const Dims& sizes) {
  return reshape(x, replacing(x.dims(), resolve_axis("unflatten", x, axis), sizes));
}

Tensor move_axis(const Tensor& x, int from, int to) {
  from = resolve_axis("move_axis", x, from);
  std::vector<int> order = identity_order(x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + resolve_axis("move_axis", x, to), from);
  return transpose(x, order);
}

Tensor stack(const std::vector<Tensor>& parts, int axis) {
  check(!parts.empty(), "stack", {}, "needs at least one part");
  std::vector<Tensor> layers = parts;
  for (Tensor& layer : layers) layer = unsqueeze(layer, axis);
  return concat(layers, axis);
}

std::vector<Tensor> unstack(const Tensor& x, int axis) {
  std::vector<Tensor> parts = split(x, Dims(x.size(resolve_axis("unstack", x, axis)), 1), axis);
  for (Tensor& part : parts) part = squeeze(part, axis);
  return parts;
}

std::vector<Tensor> split(const Tensor& x, const Dims& sizes, int axis) {
  axis = resolve_axis("split", x, axis);
  Dims edges{0};
  for (const Dim& size : sizes) edges.push_back(edges.back() + size);
  check(can_equal(edges.back(), x.dim(axis)), "split", {x}, "{} does not add up to {}",
        to_string(sizes), x.dim(axis));
  // The last part ends with the axis, so sizes that turn out not to add up lose nothing unseen.
  edges.back() = x.dim(axis);
  std::vector<Tensor> parts;
  parts.reserve(sizes.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    parts.push_back(
        reshape(slice(x, axis, edges[i], edges[i + 1]), with_size(x.dims(), axis, sizes[i])));
  }
  return parts;
}

std::vector<Tensor> chunk(const Tensor& x, std::int64_t count, int axis) {
  const Dim& size = x.dim(resolve_axis("chunk", x, axis));
  check(count > 0 && can_equal(size % count, 0), "chunk", {x}, "{} is not {} equal parts", size,
        count);
  return split(x, Dims(count, size / count), axis);
}

Tensor tile(const Tensor& x, const Dims& counts) {
  const std::size_t rank = std::max(counts.size(), x.dims().size());
  const Dims all = Dims(rank - counts.size(), 1) + counts;
  const Dims sizes = Dims(rank - x.rank(), 1) + x.dims();
  Dims single, repeated, shape;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    single = single + Dims{1, sizes[axis]};
    repeated = repeated + Dims{all[axis], sizes[axis]};
    shape.push_back(all[axis] * sizes[axis]);
  }
  return reshape(expand(reshape(x, single), repeated), shape);
}

Tensor repeat(const Tensor& x, const Dim& count, int axis) {
  axis = resolve_axis("repeat", x, axis);
  const Tensor single = unsqueeze(x, axis + 1);
  return flatten(expand(single, with_size(single.dims(), axis + 1, count)), axis, axis + 1);
}

// Each element marks where it ends. A place shows the element after all that end by then.
Tensor repeat_each(const Tensor& x, const Tensor& counts, const Dim& total, int axis) {
  axis = resolve_axis("repeat_each", x, axis);
  check(is_integer(counts.dtype()) && can_equal(counts.dims(), Dims{x.dim(axis)}), "repeat_each",
        {x, counts}, "needs integer counts [{}]", x.dim(axis));
  const Tensor ends = where(counts < 0, -1, minimum(cumsum(counts, 0), total));
  const Tensor marks = scatter(full({total + 1}, 0, DType::i64), ends, 1, 0, {ScatterMode::add});
  return gather(x, minimum(slice(cumsum(marks, 0), 0, 0, total), x.dim(axis) - 1), axis);
}

Tensor roll(const Tensor& x, const Dim& shift, int axis) {
  axis = resolve_axis("roll", x, axis);
  const Dim& size = x.dim(axis);
  if (always_equal(size, 0)) return x;
  const Dim cut = -shift % max(size, 1);
  return reshape(concat({slice(x, axis, cut, size), slice(x, axis, 0, cut)}, axis), x.dims());
}

Tensor pad(const Tensor& x, int axis, const Dim& before, const Dim& after, PadMode mode) {
  axis = resolve_axis("pad", x, axis);
  check(can_fit(0, before) && can_fit(0, after), "pad", {x}, "{} and {} must not be negative",
        before, after);
  const Dim& size = x.dim(axis);
  const auto border = [&](const Dim& first, const Dim& count) {
    return gather(x, shown_at(arange(count, DType::i64) + first, size, mode), axis);
  };
  std::vector<Tensor> parts{x};
  if (!always_equal(before, 0)) parts.insert(parts.begin(), border(-before, before));
  if (!always_equal(after, 0)) parts.push_back(border(size, after));
  return concat(parts, axis);
}

Tensor pad(const Tensor& x, int axis, const Dim& before, const Dim& after, const Tensor& value) {
  axis = resolve_axis("pad", x, axis);
  check(can_fit(0, before) && can_fit(0, after) && can_equal(product(value.dims()), 1), "pad",
        {x, value}, "needs one value, and {} and {} must not be negative", before, after);
  const auto border = [&](const Dim& count) {
    return expand(reshape(cast(value, x.dtype()), {}), with_size(x.dims(), axis, count));
  };
  std::vector<Tensor> parts{x};
  if (!always_equal(before, 0)) parts.insert(parts.begin(), border(before));
  if (!always_equal(after, 0)) parts.push_back(border(after));
  return concat(parts, axis);
}

Tensor dilate(const Tensor& x, int axis, std::int64_t factor) {
  axis = resolve_axis("dilate", x, axis);
  check(factor > 0, "dilate", {x}, "the factor is {}", factor);
  const Tensor spaced =
      flatten(pad(unsqueeze(x, axis + 1), axis + 1, 0, factor - 1), axis, axis + 1);
  return slice(spaced, axis, 0, max(spaced.dim(axis) - (factor - 1), 0));
}

Tensor as_strided(const Tensor& x, const Dims& shape, const Dims& strides, const Dim& offset) {
  check(shape.size() == strides.size(), "as_strided", {x},
        "{} needs a stride for each axis, not {}", to_string(shape), to_string(strides));
  const auto rank = static_cast<int>(shape.size());
  Tensor places = scalar(offset);
  for (int axis = 0; axis < rank; ++axis) {
    places = places + along(arange(shape[axis], DType::i64) * strides[axis], axis, rank);
  }
  return gather(flatten(x), places);
}

Tensor sliding_windows(const Tensor& x, int axis, std::int64_t size, std::int64_t step,
                       std::int64_t dilation) {
  return make<Unfold>({x}, resolve_axis("sliding_windows", x, axis), size, step, dilation);
}

Tensor pixel_shuffle(const Tensor& x, std::int64_t factor) {
  check(x.rank() == 4 && factor > 0 && can_equal(x.dim(1) % factor, 0) &&
            can_equal(x.dim(1) / factor % factor, 0),
        "pixel_shuffle", {x}, "needs [batch, channels * {0} * {0}, h, w]", factor);
  const Tensor blocks = unflatten(x, 1, {x.dim(1) / factor / factor, factor, factor});
  return flatten(flatten(transpose(blocks, {0, 1, 4, 2, 5, 3}), 4, 5), 2, 3);
}

Tensor pixel_unshuffle(const Tensor& x, std::int64_t factor) {
  check(x.rank() == 4 && factor > 0 && can_equal(x.dim(2) % factor, 0) &&
            can_equal(x.dim(3) % factor, 0),
        "pixel_unshuffle", {x}, "needs [batch, channels, h * {0}, w * {0}]", factor);
  const Tensor blocks =
      reshape(x, {x.dim(0), x.dim(1), x.dim(2) / factor, factor, x.dim(3) / factor, factor});
  return flatten(transpose(blocks, {0, 1, 3, 5, 2, 4}), 1, 3);
}

}  // namespace warploom
