#include <cmath>

#include "import/onnx/operators.h"
#include "warploom/ops/linalg.h"

namespace warploom::onnx {
namespace {

/// With a matrix on the right it is a linear, which the compiler can join with others.
Tensor matmul_node(const Call& call) {
  const Tensor &a = call[0], &b = call[1];
  if (b.rank() == 2 && is_float(b.dtype())) return linear(a, swap_axes(b, 0, 1));
  const Tensor y = matmul(a.rank() == 1 ? unsqueeze(a, 0) : a, b.rank() == 1 ? unsqueeze(b, 1) : b);
  Dims shape = sub_shape(y.dims(), 0, -2);
  if (a.rank() > 1) shape.push_back(y.dim(-2));
  if (b.rank() > 1) shape.push_back(y.dim(-1));
  return reshape(y, shape);
}

Tensor gemm(const Call& call) {
  require(call[0].rank() >= 1 && call[1].rank() == 2, "needs rows and a matrix");
  const Tensor a = call.flag("transA") && call[0].rank() > 1 ? swap_axes(call[0], -1, -2) : call[0];
  const Tensor weight = call.flag("transB") ? call[1] : swap_axes(call[1], 0, 1);
  const double alpha = call.number("alpha", 1), beta = call.number("beta", 1);
  const Tensor bias = beta != 0 ? call.optional(2) : Tensor();
  if (is_float(a.dtype()) && alpha == 1 && beta == 1 &&
      (!bias || bias.dims() == Dims{weight.dim(0)})) {
    return linear(a, weight, bias);
  }
  const Tensor rows = matmul(reshape(a, {element_count(sub_shape(a.dims(), 0, -1)), a.dim(-1)}),
                             swap_axes(weight, 0, 1));
  // A whole factor leaves integers exact.
  const auto scaled = [](const Tensor& x, double by) {
    return std::abs(by) < 1e9 && by == std::floor(by) ? x * static_cast<int>(by) : x * by;
  };
  const Tensor y = scaled(reshape(rows, with_size(a.dims(), -1, rows.dim(1))), alpha);
  return cast(bias ? y + scaled(expand(bias, y.dims()), beta) : y, a.dtype());
}

Tensor einsum_node(const Call& call) {
  require(call.attribute("equation").strings.size() == 1 && call.has(0), "needs an equation");
  constexpr std::size_t max_operands = 64;
  if (call.inputs.size() > max_operands) refuse("a product of over {} operands", max_operands);
  std::vector<Tensor> operands(call.inputs.size());
  for (std::size_t i = 0; i < operands.size(); ++i) operands[i] = call[i];
  return einsum(call.attribute("equation").strings[0], operands);
}

}  // namespace

Operators matmul_operators() {
  return {
      {"MatMul", matmul_node},
      {"Gemm", gemm, "alpha beta transA transB broadcast"},
      {"Einsum", einsum_node, "equation"},
      {"Det", [](const Call& c) { return det(c[0]); }},
  };
}

}  // namespace warploom::onnx
