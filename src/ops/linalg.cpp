#include "warploom/ops/linalg.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/helpers.h"
#include "warploom/ops/shapes.h"

namespace warploom {
namespace {

using namespace ir;
using namespace ops;

/// The diagonal that each element lies on.
Tensor diagonals(const Dim& rows, const Dim& columns) {
  return arange(columns, DType::i64) - unsqueeze(arange(rows, DType::i64), 1);
}

Tensor diagonals_of(std::string_view op, const Tensor& x) {
  check(x.rank() >= 2, op, {x}, "needs a matrix");
  return diagonals(x.dim(-2), x.dim(-1));
}

/// [free, summed], with the sizes of the free axes and of the summed ones.
struct Factor {
  Tensor matrix;
  Dims free, summed;
};

Factor factor_of(const Tensor& x, std::vector<int> axes) {
  for (int& axis : axes) axis = resolve_axis("tensordot", x, axis);
  std::vector<int> order = identity_order(x.rank());
  std::erase_if(order, [&](int axis) { return std::ranges::count(axes, axis) != 0; });
  const auto kept = static_cast<int>(order.size());
  order.insert(order.end(), axes.begin(), axes.end());
  check(std::ssize(order) == x.rank(), "tensordot", {x}, "an axis is named twice");
  const Tensor y = transpose(x, order);
  const Dims free = sub_shape(y.dims(), 0, kept), summed = sub_shape(y.dims(), kept, y.rank());
  return {reshape(y, {product(free), product(summed)}), free, summed};
}

}  // namespace

Tensor tensordot(const Tensor& a, const Tensor& b, const std::vector<int>& a_axes,
                 const std::vector<int>& b_axes) {
  const Factor left = factor_of(a, a_axes), right = factor_of(b, b_axes);
  check(can_equal(left.summed, right.summed), "tensordot", {a, b}, "the summed axes are {} and {}",
        to_string(left.summed), to_string(right.summed));
  return reshape(matmul(left.matrix, swap_axes(right.matrix, 0, 1)), left.free + right.free);
}

Tensor inner(const Tensor& a, const Tensor& b) {
  return a.rank() == 0 || b.rank() == 0 ? a * b : tensordot(a, b, {-1}, {-1});
}

Tensor vecdot(const Tensor& a, const Tensor& b, int axis) {
  return rounded_like(sum(is_float(a.dtype()) ? widened(a) * b : a * b, {axis}), a * b);
}

Tensor bilinear(const Tensor& a, const Tensor& b, const Tensor& weight, const Tensor& bias) {
  check(weight.rank() == 3 && a.rank() > 0 && b.rank() > 0 && can_equal(a.dim(-1), weight.dim(1)) &&
            can_equal(b.dim(-1), weight.dim(2)),
        "bilinear", {a, b, weight}, "needs [..., first], [..., second] and [out, first, second]");
  const Tensor halfway =
      unflatten(linear(b, flatten(weight, 0, 1)), -1, {weight.dim(0), weight.dim(1)});
  const Tensor y = vecdot(halfway, unsqueeze(a, -2));
  return bias ? y + bias : y;
}

Tensor outer(const Tensor& a, const Tensor& b) { return unsqueeze(flatten(a), 1) * flatten(b); }

Tensor kron(const Tensor& a, const Tensor& b) {
  const int rank = std::max(a.rank(), b.rank());
  const Dims blocks = Dims(rank - a.rank(), 1) + a.dims(),
             block = Dims(rank - b.rank(), 1) + b.dims();
  Dims left, right, shape;
  for (int axis = 0; axis < rank; ++axis) {
    left = left + Dims{blocks[axis], 1};
    right = right + Dims{1, block[axis]};
    shape.push_back(blocks[axis] * block[axis]);
  }
  return reshape(reshape(a, left) * reshape(b, right), shape);
}

Tensor cross(const Tensor& a, const Tensor& b) {
  check(a.rank() > 0 && b.rank() > 0 && a.dim(-1) == 3 && b.dim(-1) == 3, "cross", {a, b},
        "needs vectors [..., 3]");
  return roll(a * roll(b, -1, -1) - roll(a, -1, -1) * b, -1, -1);
}

Tensor hadamard_transform(const Tensor& x) {
  check(x.rank() > 0 && std::has_single_bit<std::uint64_t>(x.size(-1)), "hadamard_transform", {x},
        "the size of the last axis must be a power of two");
  const std::int64_t n = x.size(-1);
  Tensor y = widened(x);
  for (std::int64_t span = 1; span < n; span *= 2) {
    const Tensor pairs = reshape(y, {product(x.dims()) / (2 * span), 2, span});
    y = slice(pairs, 1, 0, 1) +
        slice(pairs, 1, 1, 2) * (1 - 2 * unsqueeze(arange(2, y.dtype()), 1));
  }
  return rounded_like(reshape(y, x.dims()) / std::sqrt(static_cast<double>(n)), x);
}

Tensor eye(const Dim& rows, const Dim& columns, const Operand& k, DType dtype) {
  return cast(equal(diagonals(rows, columns), k), dtype);
}

Tensor tri(const Dim& rows, const Dim& columns, const Operand& k, DType dtype) {
  return cast(diagonals(rows, columns) <= k, dtype);
}

Tensor tril(const Tensor& x, const Operand& k) {
  return where(diagonals_of("tril", x) <= k, x, full({}, 0, x.dtype()));
}

Tensor triu(const Tensor& x, const Operand& k) {
  return where(diagonals_of("triu", x) >= k, x, full({}, 0, x.dtype()));
}

Tensor diagonal(const Tensor& x, std::int64_t k) {
  check(x.rank() >= 2, "diagonal", {x}, "needs a matrix");
  const Dim row = max(-Dim(k), 0), column = max(Dim(k), 0);
  const Dim count = max(min(x.dim(-2) - row, x.dim(-1) - column), 0);
  const Tensor i = arange(count, DType::i64);
  return gather(flatten(x, -2, -1), (i + row) * x.dim(-1) + i + column, -1);
}

Tensor trace(const Tensor& x, std::int64_t k) { return sum(diagonal(x, k), {-1}); }

Tensor diag(const Tensor& x, std::int64_t k) {
  check(x.rank() >= 1, "diag", {x}, "needs a vector");
  const Tensor columns = pad(x, -1, max(Dim(k), 0), max(-Dim(k), 0));
  return where(eye(columns.dim(-1), columns.dim(-1), k, DType::boolean), unsqueeze(columns, -2),
               full({}, 0, x.dtype()));
}

}  // namespace warploom
