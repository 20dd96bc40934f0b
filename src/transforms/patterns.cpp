#include "transforms/patterns.h"

#include "ir/rewrite.h"
#include "transforms/matcher.h"
#include "warploom/ops/quantised.h"
#include "warploom/ops/shapes.h"

namespace warploom::transforms {
namespace {

/// `operand` as a list of constants, if it has one for each place on `axis` and varies no more.
Tensor per_place(const Tensor& operand, int axis, Facts& facts) {
  if (operand.rank() <= std::max(axis, 0)) return {};
  const Tensor given = unexpanded(operand);
  const Dim& count = operand.dim(axis);
  const bool fits = same_dims(given.dims(), ir::with_size(Dims(given.rank(), 1), axis, count));
  return fits && facts.is_fixed(given) ? reshape(given, {count}) : Tensor();
}

/// A gain after a norm, or a bias after a norm or a linear, as that op's own.
Tensor match_parameter(const Tensor& x, Facts& facts) {
  const bool is_gain = is(x, ScalarOp::mul);
  return either_way(x, is_gain ? ScalarOp::mul : ScalarOp::add,
                    [&](const Tensor& y, const Tensor& operand) {
                      if (!is(y, "layer_norm") && !is(y, is_gain ? "rms_norm" : "linear"))
                        return Tensor();
                      std::vector<Tensor> inputs = y.node().inputs;
                      Tensor& slot = inputs[is_gain ? 1 : 2];
                      if (facts.is_shared(y) || slot || inputs[2]) return Tensor();
                      slot = per_place(operand, -1, facts);
                      return slot ? ir::with_inputs(y, inputs) : Tensor();
                    });
}

/// What a batch norm does to each channel can be done to the filters and the bias, once.
Tensor match_scaled_filters(const Tensor& x, Facts& facts) {
  const auto absorb = [&](const Tensor& y, const Tensor& operand) {
    if (!is(y, "conv") || facts.is_shared(y)) return Tensor();
    const Tensor &weight = input_of(y, 1), &bias = input_of(y, 2);
    const Tensor given = per_place(operand, 1, facts);
    if (!given || !facts.is_fixed(weight)) return Tensor();
    if (is(x, ScalarOp::add) || is(x, ScalarOp::sub)) {
      const Tensor shift = is(x, ScalarOp::add) ? given : -given;
      return ir::with_inputs(y, {input_of(y), weight, bias ? bias + shift : shift});
    }
    // Filters that are stored narrow would take more memory once they were scaled.
    if (ir::is_widening(weight)) return Tensor();
    const Tensor scale = is(x, ScalarOp::mul) ? ir::widened(given) : 1 / ir::widened(given);
    const Tensor filters =
        weight * reshape(scale, ir::with_size(Dims(weight.rank(), 1), 0, scale.dim(0)));
    return ir::with_inputs(
        y, {input_of(y), cast(filters, weight.dtype()), bias ? bias * scale : bias});
  };
  if (is(x, ScalarOp::sub) || is(x, ScalarOp::div)) return absorb(input_of(x, 0), input_of(x, 1));
  return either_way(x, is(x, ScalarOp::mul) ? ScalarOp::mul : ScalarOp::add, absorb);
}

/// A product with a constant matrix is a linear, which takes a bias and can be joined with others.
Tensor match_linear(const Tensor& x, Facts& facts) {
  if (!is(x, "matmul")) return {};
  const Tensor &rows = input_of(x, 0), &matrix = input_of(x, 1);
  const bool fits = matrix.rank() == 2 && rows.dtype() == matrix.dtype() && facts.is_fixed(matrix);
  return fits ? linear(rows, swap_axes(matrix, 0, 1)) : Tensor();
}

/// Sums that are only wanted as floats need not be exact past 2^24.
Tensor match_float_sums(const Tensor& x) {
  if (x.dtype() != DType::f32 || input_of(x).dtype() != DType::i32) return {};
  return through_views(input_of(x), [](const Tensor& sums) {
    if (!is(sums, "integer_matmul")) return Tensor();
    const std::vector<Tensor>& inputs = sums.node().inputs;
    return integer_matmul(inputs[0], inputs[1], inputs[2], inputs[3], DType::f32);
  });
}

/// ONNX's exporters write a group norm as an instance norm between reshapes, which fix an order of
/// the elements that the convolutions around it do not share.
Tensor match_group_norm(const Tensor& x) {
  if (op_of<ir::Reshape>(x) == nullptr || !is(input_of(x), "group_norm")) return {};
  const Tensor &norm = input_of(x), &rows = input_of(norm);
  if (op_of<ir::Reshape>(rows) == nullptr || x.rank() < 3 ||
      !same_dims(input_of(rows).dims(), x.dims()) || !always_equal(rows.dim(0), x.dim(0)) ||
      !x.dim(1).is_number() || !rows.dim(1).is_number() || x.size(1) % rows.size(1) != 0) {
    return {};
  }
  std::vector<Tensor> inputs{input_of(rows), input_of(norm, 1), input_of(norm, 2)};
  for (Tensor& each : std::span(inputs).subspan(1)) {
    if (each) each = repeat(each, x.size(1) / rows.size(1), 0);
  }
  return ir::with_inputs(norm, inputs);
}

Tensor recovered(const Tensor& x, Facts& facts) {
  if (const Tensor y = match_group_norm(x)) return y;
  if (const Tensor y = match_log_sum_exp(x)) return y;
  // Doubles have no fast kernels to reach, and a pattern's constants match only to five digits.
  if (!is_float(x.dtype()) || x.dtype() == DType::f64) return x;
  if (op_of<ir::Elementwise>(x) == nullptr && !is(x, "matmul")) return x;
  if (ir::is_cast(x)) {
    const Tensor y = match_float_sums(x);
    return y ? y : x;
  }
  for (const auto match : {match_parameter, match_scaled_filters, match_norm, match_activation,
                           match_rotary, match_attention, match_linear}) {
    if (const Tensor y = match(x, facts)) return cast(y, x.dtype());
  }
  return x;
}

}  // namespace

Graph recover_patterns(const Graph& graph) {
  const std::vector<Tensor> roots = ir::roots_of(graph);
  std::unordered_map<const ir::Node*, int> readers;
  for (const Tensor& root : roots) ++readers[&root.node()];
  for (const Tensor& x : ir::topological_order(roots)) {
    for (const Tensor& input : x.node().inputs) {
      if (input) ++readers[&input.node()];
    }
  }
  Facts facts;
  return ir::rewrite(graph, [&](const Tensor& original, const Tensor& rebuilt) {
    Tensor y = recovered(rebuilt, facts);
    if (readers[&original.node()] > 1) facts.mark_shared(y);
    facts.is_fixed(y);
    return y;
  });
}

}  // namespace warploom::transforms
