#include "warploom/ops/decompositions.h"

#include "ops/factors.h"
#include "warploom/ops/linalg.h"
#include "warploom/ops/reductions.h"

namespace warploom {

using namespace ir;
using namespace ops;

void ops::check_matrix(std::string_view op, const Tensor& a) {
  check(a.rank() >= 2, op, {a}, "needs a matrix");
}

void ops::check_square(std::string_view op, const Tensor& a) {
  check(a.rank() >= 2 && can_equal(a.dim(-1), a.dim(-2)), op, {a}, "needs square matrices");
}

std::vector<Tensor> ops::decompose(const Decomposition& op, std::vector<Tensor> operands) {
  const Dims batch = sub_shape(operands[0].dims(), 0, -2);
  for (Tensor& x : operands)
    x = reshape(cast(x, DType::f64), {product(batch), x.dim(-2), x.dim(-1)});
  std::vector<Tensor> results =
      make_results(std::make_shared<Decomposition>(op.kind, op.vectors), std::move(operands));
  for (Tensor& y : results) y = reshape(y, replacing(y.dims(), 0, batch));
  return results;
}

namespace {

using Vectors = Decomposition::Vectors;

/// In the type of `a`. With `upper`, they are those of its transpose.
std::vector<Tensor> factors(const Decomposition& op, const Tensor& a, bool upper = false) {
  const bool takes_any = op.kind == Method::qr || op.kind == Method::svd;
  (takes_any ? check_matrix : check_square)(op.name(), a);
  std::vector<Tensor> results = decompose(op, {transposed(a, upper)});
  for (Tensor& y : results) y = cast(y, float_type(a.dtype()));
  return results;
}

Vectors extent(bool full_matrices) { return full_matrices ? Vectors::full : Vectors::reduced; }

}  // namespace

Tensor cholesky(const Tensor& a, bool upper) {
  return transposed(factors(Decomposition(Method::cholesky), a, upper)[0], upper);
}

Qr qr(const Tensor& a, bool full_matrices) {
  const auto results = factors(Decomposition(Method::qr, extent(full_matrices)), a);
  return {results[0], results[1]};
}

Lu lu(const Tensor& a) {
  check_matrix("lu", a);
  const auto results = decompose(Decomposition(Method::lu), {a});
  const Tensor both = cast(results[0], float_type(a.dtype()));
  const Dim k = min(a.dim(-2), a.dim(-1));
  return {cast(results[1], DType::i64),
          tril(slice(both, -1, 0, k), -1) + eye(a.dim(-2), k, 0, both.dtype()),
          triu(slice(both, -2, 0, k))};
}

Eigenpairs<Tensor> eigh(const Tensor& a, bool upper) {
  const auto results = factors(Decomposition(Method::eigh), a, upper);
  return {results[0], results[1]};
}

Tensor eigvalsh(const Tensor& a, bool upper) {
  return factors(Decomposition(Method::eigh, Vectors::none), a, upper)[0];
}

Eigenpairs<Complex> eig(const Tensor& a) {
  const auto results = factors(Decomposition(Method::eig), a);
  return {as_complex(results[0]), as_complex(results[1])};
}

Complex eigvals(const Tensor& a) {
  return as_complex(factors(Decomposition(Method::eig, Vectors::none), a)[0]);
}

Svd svd(const Tensor& a, bool full_matrices) {
  const auto results = factors(Decomposition(Method::svd, extent(full_matrices)), a);
  return {results[1], results[0], results[2]};
}

Tensor svdvals(const Tensor& a) { return factors(Decomposition(Method::svd, Vectors::none), a)[0]; }

Tensor matrix_norm(const Tensor& a, MatrixNorm norm) {
  using enum MatrixNorm;
  check_matrix("matrix_norm", a);
  if (norm == frobenius) return vector_norm(a, {-2, -1});
  if (norm == nuclear) return sum(svdvals(a), {-1});
  const Tensor sizes =
      norm == max_singular || norm == min_singular
          ? svdvals(a)
          : vector_norm(a, {norm == max_row || norm == min_row ? -1 : -2}, false, 1);
  const bool is_max = norm == max_singular || norm == max_column || norm == max_row;
  return is_max ? max(sizes, {-1}) : min(sizes, {-1});
}

}  // namespace warploom
