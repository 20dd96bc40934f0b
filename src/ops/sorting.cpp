#include "warploom/ops/sorting.h"

#include "ir/array_routines.h"
#include "ops/helpers.h"
#include "warploom/ops/indexing.h"
#include "warploom/ops/reductions.h"
#include "warploom/ops/shapes.h"

namespace warploom {
namespace {

using namespace ir;
using namespace ops;

Tensor order_of(const Tensor& x, int axis, bool descending, std::optional<std::int64_t> limit) {
  const Tensor keys = swap_axes(comparable(x), axis, -1);
  const Dims rows{product(sub_shape(keys.dims(), 0, -1)), keys.dim(-1)};
  const Tensor order = make<Argsort>({reshape(keys, rows)}, descending, limit);
  return swap_axes(reshape(order, with_size(keys.dims(), -1, order.dim(1))), axis, -1);
}

/// Undoes a permutation of the last axis.
Tensor unsorted(const Tensor& values, const Tensor& order) {
  return put_along(values, order, values, -1);
}

/// Sets of equal elements along the last axis, numbered in ascending order.
struct Groups {
  Tensor order;   ///< That sorts the elements.
  Tensor starts;  ///< In that order: whether an element is the first of its group.
  Tensor ranks;   ///< Each element's group.
};

Groups groups_of(const Tensor& x) {
  const Tensor order = argsort(x), sorted = take_along(x, order, -1);
  const Tensor place = arange(x.dim(-1), DType::i64);
  const Tensor starts =
      logical_or(equal(place, 0), not_equal(sorted, gather(sorted, relu(place - 1), -1)));
  return {order, starts, unsorted(cumsum(starts, -1) - 1, order)};
}

/// One key for each column of x [width, n], in lexicographic order. A round joins rows in pairs.
Tensor column_keys(Tensor x) {
  for (std::int64_t width = x.size(0); width > 1; width = (width + 1) / 2) {
    const Tensor ranks = pad(groups_of(x).ranks, 0, 0, width % 2);
    x = slice(ranks, 0, 0, ranks.dim(0), 2) * x.dim(1) + slice(ranks, 0, 1, ranks.dim(0), 2);
  }
  return x.size(0) == 0 ? full({x.dim(1)}, 0) : squeeze(x, 0);
}

void check_kth(std::string_view op, const Tensor& x, const Dim& kth, int axis) {
  const Dim& size = x.dim(resolve_axis(op, x, axis));
  check(can_fit(-size, kth) && can_fit(kth + 1, size), op, {x}, "there is no element {} among {}",
        kth, size);
}

}  // namespace

Tensor sort(const Tensor& x, int axis, bool descending) {
  return take_along(x, argsort(x, resolve_axis("sort", x, axis), descending), axis);
}

Tensor argsort(const Tensor& x, int axis, bool descending) {
  return order_of(x, resolve_axis("argsort", x, axis), descending, std::nullopt);
}

TopK top_k(const Tensor& x, const Dim& k, int axis, bool largest) {
  axis = resolve_axis("top_k", x, axis);
  check(can_fit(0, k) && can_fit(k, x.dim(axis)), "top_k", {x}, "k is {}, and the axis has size {}",
        k, x.dim(axis));
  if (largest && always_equal(k, 1) && is_float(x.dtype())) {
    // As reductions, it joins the work around it.
    return {max(x, {axis}, true), argmax(x, axis, true)};
  }
  const Tensor indices = k.is_number() ? order_of(x, axis, largest, static_cast<std::int64_t>(k))
                                       : slice(argsort(x, axis, largest), axis, 0, k);
  return {take_along(x, indices, axis), indices};
}

// A sorted axis is partitioned at every element.
Tensor partition(const Tensor& x, const Dim& kth, int axis) {
  check_kth("partition", x, kth, axis);
  return sort(x, axis);
}

Tensor argpartition(const Tensor& x, const Dim& kth, int axis) {
  check_kth("argpartition", x, kth, axis);
  return argsort(x, axis);
}

// Both are sorted together, and the one that comes first wins ties.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right) {
  std::optional<Dims> rows;
  if (sorted.rank() > 0 && values.rank() > 0) {
    rows = broadcast_shapes(sub_shape(sorted.dims(), 0, -1), sub_shape(values.dims(), 0, -1));
  }
  check(rows.has_value(), "searchsorted", {sorted, values},
        "needs [..., n] and [..., m], whose leading axes broadcast");
  const Dim &n = sorted.dim(-1), &m = values.dim(-1);
  const Tensor edges = expand(sorted, rows.value_or(Dims()) + Dims{n});
  const Tensor sought = expand(values, with_size(edges.dims(), -1, m));
  const Tensor order = argsort(right ? concat({edges, sought}, -1) : concat({sought, edges}, -1));
  const Tensor passed = unsorted(cumsum(right ? order < n : order >= m, -1), order);
  return right ? slice(passed, -1, n, n + m) : slice(passed, -1, 0, m);
}

Unique unique(const Tensor& x, int axis, bool sorted) {
  axis = resolve_axis("unique", x, axis);
  const Dim& n = x.dim(axis);
  const Dim width = product(with_size(x.dims(), axis, 1));
  const Groups groups = groups_of(column_keys(reshape(move_axis(x, axis, -1), {width, n})));
  const auto [starts, count] = nonzero(groups.starts);
  const Tensor place = arange(n, DType::i64);
  Tensor first = gather(groups.order, squeeze(starts, 1)), inverse = groups.ranks;
  if (!sorted) {
    const Tensor by_occurrence = argsort(where(place < count, first, n));
    first = gather(first, by_occurrence);
    inverse = gather(unsorted(place, by_occurrence), inverse);
  }
  first = where(place < count, first, 0);
  return {gather(x, first, axis), first, inverse,
          scatter(full({n}, 0, DType::i64), inverse, 1, 0, {ScatterMode::add}), count};
}

}  // namespace warploom
