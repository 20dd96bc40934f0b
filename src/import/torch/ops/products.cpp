// Matrix products, distances and linear algebra.

#include <algorithm>

#include "import/torch/operators.h"
#include "import/torch/ops/views.h"
#include "ops/distances.h"

namespace warploom::torch {
namespace {

/// As torch.matmul, which takes vectors too.
Tensor multiplied(const Tensor& a, const Tensor& b) {
  require(a && b, "needs two tensors");
  const Tensor y = matmul(a.rank() == 1 ? unsqueeze(a, 0) : a, b.rank() == 1 ? unsqueeze(b, 1) : b);
  const Tensor rows = a.rank() == 1 ? squeeze(y, -2) : y;
  return b.rank() == 1 ? squeeze(rows, -1) : rows;
}

Tensor affine(const Call& c) {
  const Tensor x = c.converted(0), weight = c.converted(1), bias = c.converted("bias");
  const bool is_plain = weight.rank() == 2 && is_float(c.dtype());
  if (is_plain && (!bias || ir::can_equal(bias.dims(), Dims{weight.dim(0)})))
    return linear(x, weight, bias);
  const Tensor y = multiplied(x, weight.rank() == 2 ? swap_axes(weight, 0, 1) : weight);
  return bias ? y + bias : y;
}

/// beta * self + alpha * y. With a beta of 0, even NaN in self is ignored.
Tensor accumulated(const Call& c, const Tensor& y) {
  const auto scaled = [&](const Tensor& x, Key factor) {
    const Tensor wide = cast(x, working_type(c.dtype()));
    return c.has(factor) && c[factor].known() != 1 ? wide * c.operand(factor) : wide;
  };
  return c["beta"].known() == 0 ? scaled(y, "alpha")
                                : scaled(y, "alpha") + scaled(c.converted(0), "beta");
}

Tensor product_and_sum(const Call& c) {
  const Tensor bias = c.converted(0), a = c.converted(1), b = c.converted(2);
  const bool is_linear = b.rank() == 2 && bias.rank() == 1 && always_equal(bias.dim(0), b.dim(1)) &&
                         is_float(c.dtype()) && c["beta"].known().value_or(1) == 1 &&
                         c["alpha"].known().value_or(1) == 1 && !c["beta"].late && !c["alpha"].late;
  return is_linear ? linear(a, swap_axes(b, 0, 1), bias) : accumulated(c, multiplied(a, b));
}

/// Whether an equation of one operand keeps every letter, and so only rearranges it.
bool sums_nothing(std::string_view equation) {
  const std::size_t arrow = equation.find("->");
  const std::string_view given = equation.substr(0, arrow);
  return std::ranges::all_of(given, [&](char letter) {
    if (letter == ' ') return true;
    if (arrow != equation.npos) return equation.find(letter, arrow) != equation.npos;
    return letter == '.' || std::ranges::count(given, letter) == 1;
  });
}

Values contracted(const Call& c) {
  Tensors operands = c.tensors(1);
  const std::string equation = c.text(0);
  if (operands.size() == 1 && operands[0].dtype() == c.dtype() && sums_nothing(equation))
    return {
        view_of_item(c, 0, c[1].items[0], [=](const Tensor& x) { return einsum(equation, {x}); })};
  for (Tensor& x : operands) x = cast(x, c.dtype());
  return {einsum(equation, operands)};
}

/// With PyTorch's `info`, which is not zero for a matrix that has no result.
Tensors with_info(const Tensor& y) { return {y, logical_not(all(isfinite(y), {-2, -1}))}; }

Tensor contracted_along(const Call& c) {
  const Shape a = c.sizes(2).numbers(), b = c.sizes(3).numbers();
  require(a.size() == b.size(), "needs as many axes of each operand");
  Tensor x = c.converted(0), y = c.converted(1);
  for (std::size_t i = 0; i < a.size(); ++i) {
    const int first = static_cast<int>(a[i]), second = static_cast<int>(b[i]);
    if (always_equal(x.dim(first), 1)) x = expand(x, with_size(x.dims(), first, y.dim(second)));
    if (always_equal(y.dim(second), 1)) y = expand(y, with_size(y.dims(), second, x.dim(first)));
  }
  return tensordot(x, y, {a.begin(), a.end()}, {b.begin(), b.end()});
}

Tensor crossed(const Call& c) {
  const Tensors both = broadcast({c.operand(0), c.operand(1)});
  // Without an axis, torch.cross takes the first of size 3.
  int axis = c.axis("dim", c.node().target == "cross" ? 0 : -1);
  while (!c.has("dim") && axis < both[0].rank() - 1 && !always_equal(both[0].dim(axis), 3)) ++axis;
  return move_axis(cross(move_axis(both[0], axis, -1), move_axis(both[1], axis, -1)), -1, axis);
}

/// Rows that are sorted by expert, each by the matrix [in, out] of its own. `ends` are the
/// running counts of the experts' rows.
Tensor grouped_product(const Call& c) {
  const Tensor x = c.converted(0), weights = c.converted(1), ends = c[2].tensor;
  if (!ends) return matmul(x, weights);
  if (x.rank() != 2 || weights.rank() != 3 || c.has("bias"))
    refuse("any form but rows by stacked matrices");
  const Tensor experts =
      searchsorted(cast(ends, DType::i64), arange(x.dim(0), DType::i64), /*right=*/true);
  const Tensor y = gather_linear(unsqueeze(x, 1), swap_axes(weights, 1, 2),
                                 minimum(experts, weights.dim(0) - 1));
  return where(unsqueeze(experts < weights.dim(0), 1), squeeze(y, 1), 0);
}

Tensor solved(const Call& c) {
  const Tensor a = c.operand(0), b = c.operand(1);
  const bool is_vector = b.rank() == 1 || (b.rank() == a.rank() - 1 &&
                                           ir::can_equal(b.dims(), sub_shape(a.dims(), 0, -1)));
  if (!c.flag("left", true))
    return swap_axes(solve(swap_axes(a, -1, -2), swap_axes(b, -1, -2)), -1, -2);
  return is_vector ? squeeze(solve(a, unsqueeze(b, -1)), -1) : solve(a, b);
}

Tensor solved_triangular(const Call& c) {
  const auto turned = [&](const Tensor& x) {
    return c.flag("left", true) ? x : swap_axes(x, -1, -2);
  };
  Tensor a = c.operand(0);
  if (c.flag("unitriangular")) a = where(eye(a.dim(-2), a.dim(-1), 0, DType::boolean), 1, a);
  return turned(
      solve_triangular(turned(a), turned(c.operand(1)), c.flag("upper") == c.flag("left", true)));
}

}  // namespace

Operators product_operators() {
  return {
      {"linear", affine},
      {"matmul linalg_matmul mm bmm mv dot vdot",
       [](const Call& c) { return multiplied(c.converted(0), c.converted(1)); }},
      {"addmm addmv baddbmm", product_and_sum},
      {"addbmm",
       [](const Call& c) { return accumulated(c, sum(matmul(c.operand(1), c.operand(2)), {0})); }},
      {"addr", [](const Call& c) { return accumulated(c, outer(c.operand(1), c.operand(2))); }},
      {"bilinear",
       [](const Call& c) {
         return bilinear(c.as_float(0), c.as_float(1), c.as_float(2), c.as_float("bias"));
       }},
      {"_grouped_mm transformers.grouped_mm_fallback", grouped_product},
      {"einsum", contracted},
      {"tensordot", contracted_along},
      {"outer ger", outer},
      {"inner",
       [](const Tensor& a, const Tensor& b) {
         return a.rank() == 0 || b.rank() == 0 ? a * b : inner(a, b);
       }},
      {"kron", kron},
      {"linalg_vecdot",
       [](const Call& c) {
         return sum(c.operand(0) * c.operand(1), {static_cast<int>(c.integer("dim", -1))});
       }},
      {"cross linalg_cross", crossed},
      {"trace", [](const Tensor& x) { return trace(x); }},
      {"cdist _cdist_forward",
       [](const Call& c) { return ops::distances(c.operand(0), c.operand(1), c.real("p", 2)); }},
      {"pdist _pdist_forward",
       [](const Call& c) { return ops::distances_of_pairs(c.operand(0), c.real("p", 2)); }},
      {"pairwise_distance",
       [](const Call& c) {
         return vector_norm(c.operand(0) - c.operand(1) + c.real("eps", 1e-6), {-1},
                            c.flag("keepdim"), c.real("p", 2));
       }},
      {"cosine_similarity",
       [](const Call& c) {
         const Tensors both = broadcast({widened(c.vector(0)), widened(c.vector(1))});
         return cosine_similarity(both[0], both[1], c.axis("dim", 1, both[0].rank()),
                                  c.real("eps", 1e-8));
       }},
      {"inverse linalg_inv", inverse},
      {"linalg_inv_ex", [](const Call& c) { return with_info(inverse(c.operand(0))); }},
      {"linalg_cholesky_ex",
       [](const Call& c) { return with_info(cholesky(c.operand(0), c.flag("upper"))); }},
      {"_int_mm", [](const Call& c) { return integer_matmul(c.tensor(0), c.tensor(1)); }},
      {"det linalg_det", det},
      {"linalg_slogdet",
       [](const Call& c) {
         const auto [sign, size] = slogdet(c.operand(0));
         return Tensors{sign, size};
       }},
      {"linalg_svdvals", svdvals},
      {"linalg_eigvalsh",
       [](const Call& c) { return eigvalsh(c.operand(0), c.text("UPLO") == "U"); }},
      {"linalg_solve", solved},
      {"linalg_solve_triangular", solved_triangular},
      {"linalg_cholesky", [](const Call& c) { return cholesky(c.operand(0), c.flag("upper")); }},
  };
}

}  // namespace warploom::torch
