#include "compile/exact_linears.h"

#include "ir/block_formats.h"
#include "ir/composites.h"
#include "ir/rewrite.h"
#include "ir/rules.h"

namespace warploom::compile {
namespace {

using namespace ir;

constexpr std::int64_t block = 32, terms = 3;

/// x as a sum of terms that each survive the rounding, 7 bits at a time. As more rows of one
/// matmul, they read the weights once.
Tensor product_in_terms(const Tensor& x, const Tensor& weight) {
  const Dims rows = sub_shape(x.dims(), 0, -1);
  std::vector<Tensor> parts{reshape(widened(x), Dims{1} + rows + Dims{x.dim(-1) / block, block})};
  while (parts.size() < terms) {
    const Tensor rest = parts.back();
    const Tensor step = maximum(max(abs(rest), {-1}, true), 1e-30) / 127;
    parts.back() = round(rest / step) * step;
    parts.push_back(rest - parts.back());
  }
  const Tensor products = linear(reshape(concat(parts, 0), Dims{terms} + x.dims()), weight);
  Tensor y = slice(products, 0, 0, 1);
  for (std::int64_t i = 1; i < terms; ++i) y = y + slice(products, 0, i, i + 1);
  return reshape(y, rows + Dims{weight.dim(0)});
}

}  // namespace

Graph expand_exact_linears(const Graph& graph, const Target& target) {
  return rewrite(graph, [&](const Tensor& /*original*/, const Tensor& y) {
    if (op_of<Composite>(y) == nullptr || y.node().op->name() != "exact_linear") return y;
    const Tensor &x = input_of(y, 0), &weight = input_of(y, 1);
    const DType packed_as = factor_weight(weight).packed_as;
    const bool rounds =
        target.rounds_activations() || target.residence_of(weight) == Residence::host;
    const bool is_rounded = rounds && is_quantised(packed_as) && !blocks::is_fp8(packed_as);
    return is_rounded ? product_in_terms(x, weight) : linear(x, weight);
  });
}

}  // namespace warploom::compile
