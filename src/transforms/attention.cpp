// Attention, and the rotary embedding before it.

#include <algorithm>

#include "ir/constant_facts.h"
#include "transforms/matcher.h"

namespace warploom::transforms {
namespace {

using ir::sub_shape;
using ir::with_size;

/// scale * product + bias.
struct Scores {
  Tensor product;
  double scale = 1;
  Tensor bias;

  explicit operator bool() const { return static_cast<bool>(product); }
};

/// Up to `masks` masks may have been added or selected.
Scores scores_of(const Tensor& given, int masks, Facts& facts) {
  const auto [x, factor] = facts.without_factors(given);
  if (is(x, "matmul")) return {x, factor};
  if (masks == 0 || factor != 1) return {};
  for (int kept = 1; kept <= 2 && is(x, ScalarOp::select); ++kept) {
    // A score that is replaced by a huge negative number may as well have it added.
    const std::optional<double> fill = facts.number(input_of(x, 3 - kept));
    Scores scores =
        fill && *fill <= -1e30 ? scores_of(input_of(x, kept), masks - 1, facts) : Scores();
    if (!scores) continue;
    const Tensor test = unexpanded(input_of(x));
    const Operand shown = scores.bias ? Operand(scores.bias) : Operand(0);
    scores.bias = kept == 1 ? where(test, shown, *fill) : where(test, *fill, shown);
    return scores;
  }
  return either_way(x, ScalarOp::add, [&](const Tensor& a, const Tensor& b) {
    Scores scores = scores_of(a, masks - 1, facts);
    if (scores) scores.bias = scores.bias ? scores.bias + unexpanded(b) : unexpanded(b);
    return scores;
  });
}

/// Exporters replace the NaNs of a row that sees no key by zeros. They test each weight for NaN,
/// which attention makes needless, or else each row.
struct Weights {
  Tensor softmax, zeroed_rows;
};

Weights weights_of(const Tensor& x, Facts& facts) {
  if (!is(x, ScalarOp::select) || facts.number(input_of(x, 1)) != 0) return {bare(x)};
  const Tensor test = unexpanded(input_of(x)), weights = input_of(x, 2);
  const bool finds_nans = is(test, ScalarOp::not_equal) && is_alias(input_of(test, 0), weights) &&
                          is_alias(input_of(test, 1), weights);
  if (finds_nans) return {bare(weights)};
  return always_equal(test.dim(-1), 1) ? Weights{bare(weights), test} : Weights{};
}

/// x [batch, heads, tokens, d] before each of its heads was repeated; absent if they were not.
Tensor unrepeated(const Tensor& x) {
  if (x.rank() != 4 || op_of<ir::Reshape>(x) == nullptr) return {};
  const Tensor &repeated = input_of(x), single = unexpanded(repeated);
  if (single.rank() != 5 || !same_dims(single.dims(), with_size(repeated.dims(), 2, 1))) return {};
  const Dims shape = with_size(x.dims(), 1, single.dim(1));
  const bool fits = same_dims(shape, {single.dim(0), single.dim(1), single.dim(3), single.dim(4)});
  return fits ? reshape(single, shape) : Tensor();
}

/// swap_axes(x, -1, -2), which may only undo what made x.
Tensor untransposed(const Tensor& x) {
  const Tensor swapped = swap_axes(x, -1, -2);
  const auto* op = op_of<ir::Transpose>(x);
  return op != nullptr && op->order == op_of<ir::Transpose>(swapped)->order ? input_of(x) : swapped;
}

// ---- Rotary ----

bool is_half(const Tensor& part, const Tensor& x, int which) {
  const auto* cut = op_of<ir::Slice>(part);
  return cut != nullptr && ir::same(input_of(part), x) && cut->axis == x.rank() - 1 &&
         cut->step == 1 && always_equal(2 * cut->count, x.dim(-1)) &&
         always_equal(cut->begin, which * cut->count);
}

/// The two parts that `x` joins along its last axis, or none.
std::span<const Tensor> joined_pair(const Tensor& x) {
  const auto* join = op_of<ir::Concat>(x);
  const bool fits = join != nullptr && join->axis == x.rank() - 1 && x.node().inputs.size() == 2;
  return fits ? x.node().inputs : std::span<const Tensor>();
}

/// Whether the second half of each row of `x` repeats the first.
bool has_equal_halves(const Tensor& x, int depth, Facts& facts) {
  if (const auto pair = joined_pair(x); !pair.empty()) return ir::same(pair[0], pair[1]);
  if (facts.number(x)) return true;
  if (const auto* leaf = op_of<ir::Constant>(x)) return ir::has_equal_halves(leaf->value);
  if (depth == 0 || x.node().inputs.empty()) return false;
  const auto holds = [&](const Tensor& input) { return has_equal_halves(input, depth - 1, facts); };
  if (op_of<ir::Elementwise>(x) != nullptr) return std::ranges::all_of(x.node().inputs, holds);
  const Tensor& source = input_of(x);
  const auto* order = op_of<ir::Transpose>(x);
  const auto* cut = op_of<ir::Slice>(x);
  const bool keeps_rows =
      op_of<ir::Reshape>(x) != nullptr || op_of<ir::Expand>(x) != nullptr ||
      (order != nullptr && order->order.back() == x.rank() - 1) ||
      (cut != nullptr && cut->axis != x.rank() - 1) ||
      (is(x, "gather") && x.node().op->attributes() == "axis=0" && source.rank() > 1);
  return keeps_rows && source.rank() > 0 && always_equal(source.dim(-1), x.dim(-1)) &&
         holds(source);
}

}  // namespace

Tensor match_attention(const Tensor& x, Facts& facts) {
  if (!is(x, "matmul") || x.rank() > 4) return {};
  const Tensor& given = input_of(x, 0);
  const Weights weights = weights_of(uncast(given), facts);
  if (!is(weights.softmax, "softmax") || facts.is_shared(given) ||
      !always_equal(weights.softmax.dim(-1), given.dim(-1))) {
    return {};
  }
  const Scores scores = scores_of(bare(input_of(weights.softmax)), 3, facts);
  if (!scores || !same_dims(scores.product.dims(), given.dims())) return {};
  const Scaled q = facts.without_factors(input_of(scores.product, 0));
  const Scaled keys = facts.without_factors(input_of(scores.product, 1));
  Tensor k = untransposed(keys.base), v = input_of(x, 1);
  const double scale = scores.scale * q.factor * keys.factor;
  const auto fits = [&](const Tensor& operand) {
    return is_float(operand.dtype()) && operand.dtype() != DType::f64 &&
           same_dims(sub_shape(operand.dims(), 0, -2), sub_shape(given.dims(), 0, -2));
  };
  if (!(scale > 0) || !fits(q.base) || !fits(k) || !fits(v) || !k.dim(-1).is_number()) return {};

  if (const Tensor few_keys = unrepeated(k), few_values = unrepeated(v);
      few_keys && few_values && always_equal(few_keys.dim(1), few_values.dim(1))) {
    k = few_keys;
    v = few_values;
  }
  const auto heads = [](const Tensor& y) { return reshape(y, Dims(4 - y.rank(), 1) + y.dims()); };
  const Tensor y = reshape(attention(heads(cast(q.base, x.dtype())), heads(k), heads(v),
                                     {.scale = scale, .bias = scores.bias}),
                           x.dims());
  return weights.zeroed_rows ? where(weights.zeroed_rows, 0, y) : y;
}

/// x cos + concat(-second half, first half) sin.
Tensor match_rotary(const Tensor& y, Facts& facts) {
  constexpr int depth = 12;
  return either_way(y, ScalarOp::add, [&](const Tensor& straight, const Tensor& crossed) {
    return either_way(straight, ScalarOp::mul, [&](const Tensor& x, const Tensor& cosines) {
      return either_way(crossed, ScalarOp::mul, [&](const Tensor& turned, const Tensor& sines) {
        const auto pair = joined_pair(turned);
        if (pair.empty() || !is(pair[0], ScalarOp::neg) || !is_half(input_of(pair[0]), x, 1) ||
            !is_half(pair[1], x, 0)) {
          return Tensor();
        }
        const Tensor cos = unexpanded(cosines), sin = unexpanded(sines);
        if (!same_dims(cos.dims(), sin.dims()) || !always_equal(cos.dim(-1), x.dim(-1)) ||
            !has_equal_halves(cos, depth, facts) || !has_equal_halves(sin, depth, facts)) {
          return Tensor();
        }
        return rope(x, slice(cos, -1, 0, pair[1].dim(-1)), slice(sin, -1, 0, pair[1].dim(-1)));
      });
    });
  });
}

}  // namespace warploom::transforms
