#include "ir/decomposition.h"

#include <array>

#include "ir/rules.h"
#include "warploom/ops.h"

namespace warploom::ir {
namespace {

using Kind = Decomposition::Kind;

std::vector<Dims> result_shapes(const Decomposition& op, Inputs inputs) {
  const Dim &m = inputs[0].dim(1), &n = inputs[0].dim(2);
  const bool is_full = op.vectors == Decomposition::Vectors::full;
  const Dim k = min(m, n), left = is_full ? m : k, right = is_full ? n : k;
  switch (op.kind) {
    case Kind::cholesky: return {{n, n}};
    case Kind::qr: return {{m, left}, {left, n}};
    case Kind::lu: return {{m, n}, Dims{m}, Dims()};
    case Kind::eigh: return {Dims{n}, {n, n}};
    case Kind::eig: return {{n, 2}, {n, n, 2}};
    case Kind::svd: return {Dims{k}, {m, left}, {right, n}};
    case Kind::solve_lower: break;
  }
  require(inputs[1].rank() == 3, "needs a matrix on the right");
  require_optional(inputs[1], "right side", {DType::f64, {inputs[0].dim(0), n, inputs[1].dim(2)}});
  return {{n, inputs[1].dim(2)}};
}

}  // namespace

std::string_view Decomposition::name() const {
  static constexpr auto names = std::to_array<std::string_view>(
      {"cholesky", "qr", "lu", "eigh", "eig", "svd", "solve_triangular"});
  return names.at(static_cast<std::size_t>(kind));
}

std::string Decomposition::attributes() const {
  return vectors == Vectors::none ? "values" : vectors == Vectors::full ? "full" : "";
}

Types Decomposition::infer(Inputs inputs) const {
  const Tensor& a = inputs[0];
  require(a.dtype() == DType::f64 && a.rank() == 3, "needs f64 [batch, m, n]");
  require(
      kind == Kind::qr || kind == Kind::lu || kind == Kind::svd || can_equal(a.dim(1), a.dim(2)),
      "needs square matrices");
  Types types;
  for (const Dims& shape : result_shapes(*this, inputs)) {
    types.emplace_back(DType::f64, Dims{a.dim(0)} + shape);
    if (vectors == Vectors::none) break;
  }
  return types;
}

std::vector<Tensor> Decomposition::of_empty(Inputs inputs) const {
  if (kind != Kind::lu) return Routine::of_empty(inputs);
  const Dim &batch = inputs[0].dim(0), &m = inputs[0].dim(1);
  return {inputs[0], expand(arange(m, DType::f64), {batch, m}), full(Dims{batch}, 1, DType::f64)};
}

std::vector<Numbers> Decomposition::define(Inputs inputs,
                                           const std::vector<Numbers>& values) const {
  const Shape& shape = inputs[0].shape();
  const Types types = infer(inputs);
  std::vector<Numbers> results(types.size());
  for (std::int64_t item = 0; item < shape[0]; ++item) {
    std::vector<std::vector<double>> in, out;
    for (const Numbers& all : values) {
      const std::int64_t size = std::ssize(all) / shape[0];
      in.emplace_back(all.begin() + item * size, all.begin() + (item + 1) * size);
    }
    for (const TensorSpec& type : types) out.emplace_back(product(type.shape) / shape[0]);
    apply(shape[1], std::vector<std::span<const double>>(in.begin(), in.end()),
          std::vector<std::span<double>>(out.begin(), out.end()));
    for (std::size_t i = 0; i < out.size(); ++i) {
      results[i].insert(results[i].end(), out[i].begin(), out[i].end());
    }
  }
  return results;
}

}  // namespace warploom::ir
