#include "warploom/ops/reductions.h"

#include <algorithm>

#include "ir/array_routines.h"
#include "ops/helpers.h"
#include "warploom/ops/math.h"
#include "warploom/ops/sorting.h"

namespace warploom {
namespace {

using namespace ir;
using namespace ops;
using Axes = std::vector<int>;
using Kind = PrefixScan::Kind;

/// The reduced axes as one, which comes last; and the shape of the result.
struct Rows {
  Tensor x;
  Dims result;
};

Rows rows_of(std::string_view op, const Tensor& x, const Axes& axes, bool keep_axes) {
  std::vector<bool> reduced(x.rank());
  for (const int axis : axes) {
    check(!reduced[resolve_axis(op, x, axis)], op, {x}, "axis {} is named twice", axis);
    reduced[resolve_axis(op, x, axis)] = true;
  }
  Dims result;
  Dim extent = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (reduced[axis]) extent *= x.dim(axis);
    if (!reduced[axis] || keep_axes) result.push_back(reduced[axis] ? Dim(1) : x.dim(axis));
  }
  std::vector<int> order = identity_order(x.rank());
  std::ranges::stable_partition(order, [&](int axis) { return !reduced[axis]; });
  return {reshape(transpose(x, order), {product(result), extent}), result};
}

Tensor scan(std::string_view op, Kind kind, const Tensor& x, int axis, CumulativeOptions options) {
  const Tensor lines = reshape(is_float(x.dtype()) ? widened(x) : cast(x, DType::i64),
                               around(x.dims(), resolve_axis(op, x, axis)));
  const Tensor totals = make<PrefixScan>({lines}, kind, options.reverse, options.exclusive);
  return rounded_like(reshape(totals, x.dims()), x);
}

Tensor running_extreme(std::string_view op, Kind kind, const Tensor& x, int axis,
                       CumulativeOptions options) {
  Tensor y = scan(op, kind, comparable(x), axis, options);
  // The total of no elements is an end of i64, which a narrower type would wrap.
  if (options.exclusive && !is_float(x.dtype())) {
    y = clip(y, comparable(extreme(x.dtype(), false)), comparable(extreme(x.dtype(), true)));
  }
  return from_comparable(y, x.dtype());
}

}  // namespace

Tensor prod(const Tensor& x, const Axes& axes, bool keep_axes) {
  const auto [rows, result] = rows_of("prod", x, axes, keep_axes);
  const Dim& n = rows.dim(1);
  return reshape(slice(cumprod(pad(rows, 1, 1, 0, 1), 1), 1, n, n + 1), result);
}

Tensor all(const Tensor& x, const Axes& axes, bool keep_axes) {
  return min(cast(cast(x, DType::boolean), DType::f32), axes, keep_axes) > 0;
}

Tensor any(const Tensor& x, const Axes& axes, bool keep_axes) {
  return max(cast(cast(x, DType::boolean), DType::f32), axes, keep_axes) > 0;
}

Tensor count_nonzero(const Tensor& x, const Axes& axes, bool keep_axes) {
  return sum(cast(x, DType::boolean), axes, keep_axes);
}

Tensor allclose(const Tensor& a, const Tensor& b, double relative, double absolute) {
  const Tensor close = isclose(a, b, relative, absolute);
  return all(close, identity_order(close.rank()));
}

// Named sizes may differ at one call and not at the next, so the common part is compared.
Tensor array_equal(const Tensor& a, const Tensor& b) {
  if (a.rank() != b.rank()) return full({}, 0, DType::boolean);
  Tensor left = a, right = b;
  Dim mismatch = 0;
  for (int axis = 0; axis < a.rank(); ++axis) {
    const Dim common = min(a.dim(axis), b.dim(axis));
    mismatch += max(a.dim(axis), b.dim(axis)) - common;
    left = slice(left, axis, 0, common);
    right = slice(right, axis, 0, common);
  }
  return logical_and(equal(scalar(mismatch), 0), all(equal(left, right), identity_order(a.rank())));
}

// The largest term is 1, and is kept apart so that the others are not lost beside it.
Tensor logsumexp(const Tensor& x, const Axes& axes, bool keep_axes) {
  const Tensor wide = widened(x), peak = max(wide, axes, true);
  const Tensor is_peak = equal(wide, peak);
  const Tensor ties = sum(where(is_peak, 1, 0), axes, true) - 1;
  const Tensor y = peak + log1p(sum(where(is_peak, 0, exp(wide - peak)), axes, true) + ties);
  return rounded_like(reshape(y, rows_of("logsumexp", x, axes, keep_axes).result), x);
}

Tensor median(const Tensor& x, const Axes& axes, bool keep_axes) {
  const auto [rows, result] = rows_of("median", x, axes, keep_axes);
  const Dim& n = rows.dim(1);
  check(can_fit(1, n), "median", {x}, "there are no elements");
  const Tensor sorted = widened(sort(rows));
  const auto at = [&](const Dim& i) { return slice(sorted, 1, i, i + 1); };
  const Tensor middle = at((n - 1) / 2) / 2 + at(n / 2) / 2;
  return rounded_like(reshape(where(isnan(at(n - 1)), at(n - 1), middle), result), x);
}

Tensor variance(const Tensor& x, const Axes& axes, bool keep_axes, int correction) {
  const Tensor wide = widened(x), squares = square(wide - mean(wide, axes, true));
  const Dim count = rows_of("variance", x, axes, keep_axes).x.dim(1);
  return rounded_like(sum(squares, axes, keep_axes) / max(count - correction, 0), x);
}

Tensor stddev(const Tensor& x, const Axes& axes, bool keep_axes, int correction) {
  return rounded_like(sqrt(variance(widened(x), axes, keep_axes, correction)), x);
}

Tensor vector_norm(const Tensor& x, const Axes& axes, bool keep_axes, double p) {
  const Tensor sizes = abs(widened(x));
  if (p == infinity) return rounded_like(max(sizes, axes, keep_axes), x);
  if (p == -infinity) return rounded_like(min(sizes, axes, keep_axes), x);
  if (p == 0) return rounded_like(cast(count_nonzero(x, axes, keep_axes), sizes.dtype()), x);
  if (p == 1) return rounded_like(sum(sizes, axes, keep_axes), x);
  if (p == 2) return rounded_like(sqrt(sum(square(widened(x)), axes, keep_axes)), x);
  return rounded_like(pow(sum(pow(sizes, p), axes, keep_axes), 1 / p), x);
}

// Negation would wrap for integers.
Tensor argmin(const Tensor& x, int axis, bool keep_axis) {
  return argmax(is_float(x.dtype()) ? -x : -1 - comparable(x), resolve_axis("argmin", x, axis),
                keep_axis);
}

Tensor cumsum(const Tensor& x, int axis, CumulativeOptions options) {
  return scan("cumsum", Kind::sum, x, axis, options);
}

Tensor cumprod(const Tensor& x, int axis, CumulativeOptions options) {
  return scan("cumprod", Kind::product, x, axis, options);
}

Tensor cummin(const Tensor& x, int axis, CumulativeOptions options) {
  return running_extreme("cummin", Kind::min, x, axis, options);
}

Tensor cummax(const Tensor& x, int axis, CumulativeOptions options) {
  return running_extreme("cummax", Kind::max, x, axis, options);
}

Tensor logcumsumexp(const Tensor& x, int axis, CumulativeOptions options) {
  return rounded_like(scan("logcumsumexp", Kind::logsumexp, widened(x), axis, options), x);
}

Tensor diff(const Tensor& x, int axis, int order) {
  check(order >= 0, "diff", {x}, "the order is {}", order);
  axis = resolve_axis("diff", x, axis);
  Tensor y = x;
  for (int i = 0; i < order; ++i) {
    const Dim size = y.dim(axis), count = max(size - 1, 0);
    const Tensor later = slice(y, axis, size - count, size), earlier = slice(y, axis, 0, count);
    y = x.dtype() == DType::boolean ? not_equal(later, earlier) : later - earlier;
  }
  return y;
}

}  // namespace warploom
