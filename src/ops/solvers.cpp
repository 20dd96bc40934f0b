// Linear systems, inverses and determinants.

#include <limits>

#include "ops/factors.h"
#include "warploom/ops/decompositions.h"
#include "warploom/ops/linalg.h"
#include "warploom/ops/math.h"
#include "warploom/ops/reductions.h"

namespace warploom {
namespace {

using namespace ir;
using namespace ops;

/// Elimination stays on the device, but adds steps to the graph for each row.
bool is_small(const Tensor& a) { return a.dim(-1).is_number() && a.size(-1) <= 16; }

struct Elimination {
  Tensor determinant, solution;
};

/// Turns the first n columns of x [..., n, n + m] into the identity, and drops each once it is.
Elimination eliminate(Tensor x, std::int64_t n) {
  const Tensor rows = unsqueeze(arange(n, DType::i64), 1);
  Tensor determinant = full(sub_shape(x.dims(), 0, -2) + Dims{1, 1}, 1, x.dtype());
  for (std::int64_t k = 0; k < n; ++k) {
    const Tensor best = argmax(where(rows >= k, abs(slice(x, -1, 0, 1)), -1), -2, true);
    x = take_along(x, where(equal(rows, k), best, where(equal(rows, best), k, rows)), -2);
    const Tensor column = slice(x, -1, 0, 1), rest = slice(x, -1, 1, x.dim(-1));
    const Tensor pivot = slice(column, -2, k, k + 1), scaled = slice(rest, -2, k, k + 1) / pivot;
    determinant = determinant * where(equal(best, k), pivot, -pivot);
    // A zero pivot must spoil the solution, but not the rows that the determinant has yet to read.
    x = where(equal(rows, k), scaled, where(equal(column, 0), rest, rest - column * scaled));
  }
  return {reshape(determinant, sub_shape(x.dims(), 0, -2)), x};
}

/// `a` and `b` of a x = b, with their leading axes broadcast.
std::vector<Tensor> system_of(std::string_view op, const Tensor& a, const Tensor& b) {
  check_square(op, a);
  std::optional<Dims> rows;
  if (b.rank() >= 2 && can_equal(b.dim(-2), a.dim(-1))) {
    rows = broadcast_shapes(sub_shape(a.dims(), 0, -1), sub_shape(b.dims(), 0, -1));
  }
  check(rows.has_value(), op, {a, b}, "needs a [..., n, n] and b [..., n, m]");
  const auto columns = [&](const Tensor& x) {
    return expand(x, rows.value_or(Dims()) + Dims{x.dim(-1)});
  };
  return {columns(a), columns(b)};
}

DType solution_type(const Tensor& a, const Tensor& b) {
  return float_type(promote(a.dtype(), b.dtype()));
}

Tensor identity_for(std::string_view op, const Tensor& a) {
  check_square(op, a);
  return eye(a.dim(-1), a.dim(-1), 0, a.dtype());
}

Tensor solve_by_lu(const Tensor& a, const Tensor& b) {
  const auto [rows, lower, upper] = lu(cast(a, DType::f64));
  const Tensor order = expand(unsqueeze(rows, -1), with_size(b.dims(), -1, 1));
  return solve_triangular(upper, solve_triangular(lower, take_along(b, order, -2)), true);
}

}  // namespace

Tensor det(const Tensor& a) {
  check_square("det", a);
  if (is_small(a)) return rounded_like(eliminate(widened(a), a.size(-1)).determinant, a);
  const auto factors = decompose(Decomposition(Method::lu), {a});
  return cast(factors[2] * prod(diagonal(factors[0]), {-1}), float_type(a.dtype()));
}

LogDeterminant slogdet(const Tensor& a) {
  check_square("slogdet", a);
  const auto factors = decompose(Decomposition(Method::lu), {a});
  const Tensor pivots = diagonal(factors[0]);
  const DType dtype = float_type(a.dtype());
  return {cast(factors[2] * prod(sign(pivots), {-1}), dtype),
          cast(sum(log(abs(pivots)), {-1}), dtype)};
}

Tensor solve(const Tensor& a, const Tensor& b) {
  const std::vector<Tensor> sides = system_of("solve", a, b);
  const Tensor x =
      is_small(a)
          ? eliminate(concat({widened(sides[0]), widened(sides[1])}, -1), a.size(-1)).solution
          : solve_by_lu(a, sides[1]);
  return cast(x, solution_type(a, b));
}

// Reversing the rows and the columns makes an upper triangle a lower one.
Tensor solve_triangular(const Tensor& a, const Tensor& b, bool upper) {
  std::vector<Tensor> sides = system_of("solve_triangular", a, b);
  if (upper) sides = {flip(flip(sides[0], -1), -2), flip(sides[1], -2)};
  const Tensor x = decompose(Decomposition(Method::solve_lower), sides)[0];
  return cast(upper ? flip(x, -2) : x, solution_type(a, b));
}

Tensor inverse(const Tensor& a) { return solve(a, identity_for("inverse", a)); }

Tensor triangular_inverse(const Tensor& a, bool upper) {
  return solve_triangular(a, identity_for("triangular_inverse", a), upper);
}

Tensor cholesky_inverse(const Tensor& factor, bool upper) {
  check_square("cholesky_inverse", factor);
  const Tensor lower = transposed(cast(factor, DType::f64), upper);
  return cast(solve_triangular(transposed(lower), triangular_inverse(lower), true),
              float_type(factor.dtype()));
}

// In f64 the product does not follow the precision of matmuls.
Tensor pinv(const Tensor& a, std::optional<double> cutoff) {
  check_matrix("pinv", a);
  const double epsilon = a.dtype() == DType::f64 ? std::numeric_limits<double>::epsilon()
                                                 : std::numeric_limits<float>::epsilon();
  const auto [u, s, vt] = svd(cast(a, DType::f64));
  const Tensor peak = max(s, {-1}, true);
  const Tensor least = cutoff ? peak * *cutoff : peak * epsilon * max(a.dim(-2), a.dim(-1));
  const Tensor scaled = u * unsqueeze(where(s <= least, 0, 1 / s), -2);
  return cast(transposed(matmul(scaled, vt)), float_type(a.dtype()));
}

}  // namespace warploom
