// A model may hold queries, keys, values and a gated activation's two halves in one weight. As one
// matmul, all of those would cross memory; apart, the activation becomes an epilogue.

#include <algorithm>
#include <unordered_map>

#include "compile/passes.h"
#include "compile/precision.h"
#include "compile/weight_analysis.h"
#include "ir/composites.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"

namespace warploom::compile {
namespace {

using namespace ir;

/// Columns [begin, end) of the result of `linear`.
struct Columns {
  Tensor linear;
  std::int64_t begin = 0, end = 0;

  bool holds(const Columns& other) const { return begin <= other.begin && other.end <= end; }
};

std::optional<Columns> columns_of(const Tensor& x) {
  if (x.rank() == 0 || !x.dim(-1).is_number()) return std::nullopt;
  if (op_of<Linear>(x) != nullptr) return Columns{x, 0, x.size(-1)};
  const auto* cut = op_of<Slice>(x);
  if (cut == nullptr || cut->axis != x.rank() - 1 || cut->step != 1 || !cut->begin.is_number())
    return std::nullopt;
  const std::optional<Columns> whole = columns_of(input_of(x));
  if (!whole) return std::nullopt;
  return Columns{whole->linear, whole->begin + cut->begin, whole->begin + cut->begin + cut->count};
}

/// The columns that `x` combines, if it is f(a) * b or swiglu(a, b) of two neighbouring ranges.
std::optional<Columns> gated_columns(const Tensor& x) {
  const auto before_activation = [](const Tensor& y) {
    const bool is_unary = op_of<Elementwise>(y) != nullptr && y.node().inputs.size() == 1;
    return columns_of(is_unary ? input_of(y) : y);
  };
  const auto* product = op_of<Elementwise>(x);
  if (op_of<Swiglu>(x) == nullptr && (product == nullptr || product->op != ScalarOp::mul)) {
    return std::nullopt;
  }
  const auto a = before_activation(input_of(x, 0)), b = before_activation(input_of(x, 1));
  if (!a || !b || !same(a->linear, b->linear) || (a->end != b->begin && b->end != a->begin)) {
    return std::nullopt;
  }
  return Columns{a->linear, std::min(a->begin, b->begin), std::max(a->end, b->end)};
}

/// The gated columns and the rest, if each is one range.
struct Split {
  Columns gated, rest;
  Tensor gated_result, rest_result;
};

std::unordered_map<const Node*, Split> find_splits(const Graph& graph) {
  const WeightAnalysis analysis(graph);
  const std::vector<Tensor> order = topological_order(roots_of(graph));
  std::unordered_map<const Node*, Split> splits;
  for (const Tensor& x : order) {
    const std::optional<Columns> gated = gated_columns(x);
    if (!gated || !analysis.is_weight(input_of(gated->linear, 1))) continue;
    const std::int64_t width = gated->linear.size(-1);
    if ((gated->begin == 0) == (gated->end == width)) continue;
    const Columns rest = gated->begin == 0 ? Columns{gated->linear, gated->end, width}
                                           : Columns{gated->linear, 0, gated->begin};
    splits.emplace(&gated->linear.node(), Split{*gated, rest});
  }
  // Whoever reads columns from both sides would keep the whole matmul alive.
  const auto note_use = [&](const Tensor& x) {
    const std::optional<Columns> used = columns_of(x);
    const auto split = used ? splits.find(&used->linear.node()) : splits.end();
    if (split == splits.end()) return;
    if (!split->second.gated.holds(*used) && !split->second.rest.holds(*used)) splits.erase(split);
  };
  for (const NamedTensor& output : graph.outputs()) note_use(output.tensor);
  for (const Tensor& x : order) {
    if (op_of<Slice>(x) != nullptr && columns_of(x)) continue;
    for (const Tensor& input : x.node().inputs) {
      if (input) note_use(input);
    }
  }
  return splits;
}

/// The given columns of `whole`, a linear, as a linear of their own.
Tensor narrower_linear(const Tensor& whole, const Columns& columns) {
  const auto rows = [&](const Tensor& x) { return slice(x, 0, columns.begin, columns.end); };
  const FactoredWeight factors = factor_weight(input_of(whole, 1));
  // The cast stays outermost, where factor_weight looks for it.
  Tensor weight = is_widening(factors.values) ? cast(rows(input_of(factors.values)), DType::f32)
                                              : rows(factors.values);
  if (factors.row_scales) weight = weight * unsqueeze(rows(factors.row_scales), 1);
  const Tensor& bias = input_of(whole, 2);
  return linear(input_of(whole), weight, bias ? rows(bias) : Tensor());
}

}  // namespace

Graph split_linears(const Graph& graph, DType operand_type) {
  std::unordered_map<const Node*, Split> splits = find_splits(graph);
  return rewrite(graph, [&](const Tensor& original, const Tensor& rebuilt) {
    const std::optional<Columns> columns = columns_of(original);
    const auto found = columns ? splits.find(&columns->linear.node()) : splits.end();
    if (found == splits.end()) return rebuilt;
    Split& split = found->second;
    if (same(original, columns->linear)) {
      split.gated_result = narrower_linear(rebuilt, split.gated);
      split.rest_result = through_memory(narrower_linear(rebuilt, split.rest), operand_type);
    }
    const auto cut = [&](const Tensor& result, const Columns& range) {
      return slice(result, -1, columns->begin - range.begin, columns->end - range.begin);
    };
    if (split.gated.holds(*columns)) return cut(split.gated_result, split.gated);
    return split.rest.holds(*columns) ? cut(split.rest_result, split.rest) : rebuilt;
  });
}

}  // namespace warploom::compile
