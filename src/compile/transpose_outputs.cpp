#include <algorithm>

#include "compile/passes.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "ir/rules.h"

namespace warploom::compile {
namespace {

using namespace ir;

/// Enough for the sum of a bicubic filter's taps, and what may follow it.
constexpr int max_depth = 12;

/// transpose(x, order) with the transpose moved to the tables that `x` is looked up in; absent
/// unless those are much the smaller, and keep whole rows to look up.
Tensor transposed_early(const Tensor& x, const std::vector<int>& order, int depth) {
  if (op_of<Expand>(x) != nullptr || op_of<Literal>(x) != nullptr) return transpose(x, order);
  std::vector<Tensor> inputs = x.node().inputs;
  if (const auto* take = op_of<Take>(x)) {
    const bool grows = example_of(x.dim(take->axis)) >= 2 * example_of(inputs[0].dim(take->axis));
    if (!grows || order.back() == take->axis || is_quantised(x.dtype())) return {};
    for (Tensor& input : inputs) input = transpose(input, order);
    const auto axis = static_cast<int>(std::ranges::find(order, take->axis) - order.begin());
    return make<Take>(std::move(inputs), axis);
  }
  if (op_of<Elementwise>(x) == nullptr || depth == max_depth) return {};
  for (Tensor& input : inputs) {
    input = transposed_early(input, order, depth + 1);
    if (!input) return {};
  }
  return with_inputs(x, std::move(inputs));
}

}  // namespace

Graph transpose_outputs(const Graph& graph) {
  const auto is_output = [&](const Tensor& x) {
    return std::ranges::any_of(graph.outputs(), [&](const NamedTensor& output) {
      return &output.tensor.node() == &x.node();
    });
  };
  return rewrite(graph, [&](const Tensor& original, const Tensor& x) {
    const auto* op = op_of<Transpose>(x);
    if (op == nullptr || !is_output(original)) return x;
    const Tensor moved = transposed_early(input_of(x), op->order, 0);
    return moved ? moved : x;
  });
}

}  // namespace warploom::compile
