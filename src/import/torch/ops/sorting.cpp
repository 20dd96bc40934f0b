#include "import/torch/operators.h"

namespace warploom::torch {
namespace {

Tensors sorted(const Call& c) {
  const int axis = c.axis("dim", -1);
  const Tensor order = argsort(c.vector(), axis, c.flag("descending"));
  return {take_along(c.vector(), order, axis), order};
}

Tensors best(const Call& c) {
  const auto [values, indices] =
      top_k(c.vector(), c.size(1), c.axis("dim", -1), c.flag("largest", true));
  return {values, indices};
}

/// The element that sorting puts at `place`, and where it is.
Tensors ranked(const Tensor& x, int axis, const Tensor& place, bool keeps_axis) {
  const Tensor index = take_along(argsort(x, axis), place, axis),
               value = take_along(x, index, axis);
  return keeps_axis ? Tensors{value, index} : Tensors{squeeze(value, axis), squeeze(index, axis)};
}

Tensors kth_value(const Call& c) {
  const Tensor x = c.vector();
  return ranked(x, c.axis("dim", -1), reshape(scalar(c.size(1) - 1), Dims(x.rank(), 1)),
                c.flag("keepdim"));
}

/// The lower of two in the middle, or else the first NaN, which sorts after every number.
Tensors lower_median(const Call& c) {
  const Tensor x = c.has("dim") ? c.vector() : flatten(c.vector());
  const int axis = c.axis("dim", 0);
  const Tensor numbers = sum(equal(x, x), {axis}, true);
  return ranked(x, axis, where(numbers < x.dim(axis), numbers, (x.dim(axis) - 1) / 2),
                c.flag("keepdim"));
}

Tensor places_in(const Call& c, Key sequence, Key values) {
  const DType dtype = common_type({c[sequence], c[values]});
  Tensor edges = c[sequence].as(dtype);
  if (c.has("sorter")) edges = take_along(edges, c.tensor("sorter"), -1);
  const Tensor x = c[values].as(dtype);
  const bool right = c.flag("right") || c.text("side") == "right";
  return reshape(
      searchsorted(edges, edges.rank() == 1 ? reshape(x, {product(x.dims())}) : x, right),
      x.dims());
}

/// The values, and if they are asked for, the inverse and the counts.
Tensors distinct_results(const Call& c, const Tensor& values, const Tensor& inverse,
                         const Tensor& counts, const Tensor& count, int axis) {
  const Dim size = size_from(count);
  const auto asked = [&](std::size_t index, Key flag, const Tensor& x) {
    if (c.flag(flag) || index >= c.result_count()) return x;
    const std::optional<Dims> declared = c.result_dims(index);
    return declared && always_equal(product(*declared), 0) ? full(*declared, 0, DType::i64) : x;
  };
  return {slice(values, axis, 0, size),
          asked(1, "return_inverse", c.has("dim") ? inverse : reshape(inverse, c.self().dims())),
          asked(2, "return_counts", slice(counts, 0, 0, size))};
}

Tensors distinct(const Call& c) {
  const int axis = c.axis("dim", 0);
  const Unique found = unique(c.has("dim") ? c.vector() : flatten(c.vector()), axis);
  return distinct_results(c, found.values, found.inverse, found.counts, found.count, axis);
}

Tensors distinct_neighbours(const Call& c) {
  const int axis = c.axis("dim", 0);
  const Tensor x = c.has("dim") ? c.vector() : flatten(c.vector());
  const Tensor rows = flatten(unsqueeze(move_axis(x, axis, 0), 1), 1);
  const Tensor changes = any(not_equal(rows, roll(rows, 1, 0)), {1});
  const Tensor starts = logical_or(changes, equal(arange(x.dim(axis), DType::i64), 0));
  const Tensor run = cumsum(starts, 0) - 1;
  const Tensor counts = scatter(full(run.dims(), 0, DType::i64), run, 1, 0, {ScatterMode::add});
  return distinct_results(c, scatter(x, run, x, axis), run, counts, sum(starts, {0}), axis);
}

Tensor suppressed(const Call& c) {
  const auto [rows, count] =
      non_max_suppression(unsqueeze(c.tensor(0), 0), unsqueeze(unsqueeze(c.tensor(1), 0), 0),
                          {.iou_threshold = c.real(2)});
  return trimmed({squeeze(slice(rows, 1, 2, 3), 1), count});
}

}  // namespace

Operators sorting_operators() {
  return {
      {"sort sort.stable", sorted},
      {"argsort argsort.stable", [](const Call& c) { return sorted(c)[1]; }},
      {"topk", best},
      {"kthvalue", kth_value},
      {"median median.dim", lower_median},
      {"searchsorted.Tensor searchsorted.Scalar", [](const Call& c) { return places_in(c, 0, 1); }},
      {"bucketize.Tensor bucketize.Scalar", [](const Call& c) { return places_in(c, 1, 0); }},
      {"_unique2 unique_dim", distinct},
      {"unique_consecutive", distinct_neighbours},
      {"torchvision.nms", suppressed},
  };
}

}  // namespace warploom::torch
