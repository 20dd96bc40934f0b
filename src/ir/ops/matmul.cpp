#include <algorithm>
#include <array>

#include "ir/composites.h"
#include "ir/primitives.h"
#include "ir/rewrite.h"
#include "ir/rules.h"

namespace warploom {
namespace {

using namespace ir;

Tensor as_rows(const Tensor& x) {
  return reshape(x, {1, element_count(sub_shape(x.dims(), 0, -1)), x.dim(-1)});
}

struct Matmul final : Composite {
  std::string_view name() const override { return "matmul"; }

  Types infer(Inputs inputs) const override {
    const Tensor &a = inputs[0], &b = inputs[1];
    require(a.rank() >= 2 && b.rank() >= 2 && can_equal(a.dim(-1), b.dim(-2)),
            "needs [..., m, k] and [..., k, n] with one k");
    const auto batch = broadcast_shapes(sub_shape(a.dims(), 0, -2), sub_shape(b.dims(), 0, -2));
    require(batch.has_value(), "the leading axes do not broadcast");
    const DType dtype = promote(a.dtype(), b.dtype());
    require(dtype != DType::boolean, "needs numbers");
    return {{dtype, *batch + Dims{a.dim(-2), b.dim(-1)}}};
  }

  std::vector<Tensor> decompose(Inputs inputs) const override {
    const TensorSpec type = infer(inputs)[0];
    if (!is_float(type.dtype)) {
      return {cast(sum(unsqueeze(inputs[0], -1) * unsqueeze(inputs[1], -3), {-2}), type.dtype)};
    }
    const Tensor a = cast(inputs[0], type.dtype);
    const Tensor b = swap_axes(cast(inputs[1], type.dtype), -1, -2);
    // With one right-hand matrix, the batch is only more rows.
    const bool shared = known_equal(element_count(sub_shape(b.dims(), 0, -2)), 1);
    const Dims batch = sub_shape(type.shape, 0, -2);
    const auto matrices = [&](const Tensor& x) {
      if (shared) return as_rows(x);
      return reshape(expand(x, batch + Dims{x.dim(-2), x.dim(-1)}),
                     {element_count(batch), x.dim(-2), x.dim(-1)});
    };
    return {cast(reshape(dot(matrices(a), matrices(b)), type.shape), type.dtype)};
  }
};

/// Nothing unless some of the matrices are reordered, and all are stored in one width.
Tensor stack_reordered(const std::vector<Tensor>& weights, const Dims& rows) {
  const auto is_reordered = [](const Tensor& x) { return op_of<Reordered>(x) != nullptr; };
  if (rows.size() != 2 || std::ranges::none_of(weights, is_reordered)) return {};
  std::array<std::vector<Tensor>, 3> operands;
  auto& [stored, sources, places] = operands;
  for (const Tensor& weight : weights) {
    const Tensor in_order = arange(weight.dim(1), DType::i32);
    const auto own =
        is_reordered(weight) ? weight.node().inputs : std::vector{weight, in_order, in_order};
    for (std::size_t i = 0; i < own.size(); ++i) operands[i].push_back(own[i]);
    if (stored.back().dims() != stored[0].dims()) return {};
  }
  return make<Reordered>({stack_weights(stored, rows), reshape(concat(sources, 0), {rows[0], -1}),
                          reshape(concat(places, 0), {rows[0], -1})});
}

}  // namespace

Types ir::Reordered::infer(Inputs inputs) const {
  return {{inputs[stored].dtype(), with_size(inputs[stored].dims(), -1, inputs[places].dim(-1))}};
}

std::vector<Tensor> ir::Reordered::decompose(Inputs inputs) const {
  const Tensor columns = expand(unsqueeze(inputs[places], -2), infer(inputs)[0].shape);
  return {take_along(inputs[stored], columns, -1)};
}

FactoredWeight ir::factor_weight(const Tensor& weight) {
  const auto is_packed = [](const Tensor& x) {
    return is_widening(x) && is_quantised(input_of(x).dtype());
  };
  if (is_packed(weight)) return {weight, {}, input_of(weight).dtype()};
  const auto* product = op_of<Elementwise>(weight);
  if (product == nullptr || product->op != ScalarOp::mul || !is_packed(input_of(weight))) {
    return {weight};
  }
  const Tensor &values = input_of(weight, 0), &factor = input_of(weight, 1);
  const bool per_row = op_of<Literal>(factor) != nullptr ||
                       (op_of<Expand>(factor) != nullptr && input_of(factor).dim(-1) == 1);
  if (!per_row) return {weight};
  return {values, reshape(slice(factor, -1, 0, 1), sub_shape(factor.dims(), 0, -1)),
          input_of(values).dtype()};
}

Tensor ir::stack_weights(const std::vector<Tensor>& weights, const Dims& rows) {
  if (Tensor reordered = stack_reordered(weights, rows)) return reordered;
  const Dims shape = rows + Dims{weights[0].dim(1)};
  std::vector<FactoredWeight> parts(weights.size());
  std::ranges::transform(weights, parts.begin(), factor_weight);
  const auto is_alike = [&](const FactoredWeight& part) {
    return is_widening(part.values) &&
           input_of(part.values).dtype() == input_of(parts[0].values).dtype();
  };
  if (!std::ranges::all_of(parts, is_alike)) return reshape(concat(weights, 0), shape);
  const bool is_scaled = std::ranges::any_of(
      parts, [](const FactoredWeight& part) { return static_cast<bool>(part.row_scales); });
  std::vector<Tensor> stored, scales;
  for (const auto& [values, row_scales, packed_as] : parts) {
    stored.push_back(input_of(values));
    if (is_scaled) scales.push_back(row_scales ? row_scales : full({values.dim(0)}, 1));
  }
  const Tensor values = cast(reshape(concat(stored, 0), shape), DType::f32);
  return is_scaled ? values * reshape(concat(scales, 0), rows + Dims{1}) : values;
}

Types ir::Linear::infer(Inputs inputs) const {
  const Tensor &x = inputs[0], &weight = inputs[1], &bias = inputs[2];
  require(is_float(x.dtype()) && is_float(weight.dtype()), "needs floats");
  require(x.rank() >= 1 && weight.rank() == 2 && can_equal(x.dim(-1), weight.dim(1)),
          "needs x [..., in] and a weight [out, in] with one size for in");
  require(!bias || can_equal(bias.dims(), Dims{weight.dim(0)}), "the bias must be [{}]",
          weight.dim(0));
  return {{promote(x.dtype(), weight.dtype()), with_size(x.dims(), -1, weight.dim(0))}};
}

std::vector<Tensor> ir::Linear::decompose(Inputs inputs) const {
  const Tensor &x = inputs[0], &bias = inputs[2];
  const TensorSpec type = infer(inputs)[0];
  const FactoredWeight weight = factor_weight(inputs[1]);
  Tensor y = dot(as_rows(x), unsqueeze(weight.values, 0));
  if (weight.row_scales) y = y * weight.row_scales;
  if (bias) y = y + bias;
  return {reshape(cast(y, type.dtype), type.shape)};
}

Types ir::GatherLinear::infer(Inputs inputs) const {
  const Tensor &x = inputs[0], &weights = inputs[1];
  require(is_float(x.dtype()) && is_float(weights.dtype()), "needs floats");
  return {{promote(x.dtype(), weights.dtype()), with_size(x.dims(), -1, weights.dim(1))}};
}

std::vector<Tensor> ir::GatherLinear::decompose(Inputs inputs) const {
  const Tensor &x = inputs[0], &weights = inputs[1], &choices = inputs[2];
  const DType dtype = infer(inputs)[0].dtype;
  return {dtype == DType::f64 ? dot(x, gather(weights, choices))
                              : cast(make<Dot>({x, weights, choices}), dtype)};
}

Tensor quantise(const Tensor& weight, DType dtype) {
  for (const Tensor& value : topological_order({weight})) {
    if (const auto* port = op_of<Input>(value)) {
      reject("quantise: the weight depends on the {} '{}'", port->name(), port->label);
    }
  }
  const bool takes_stored = is_widening(weight) && (is_float(input_of(weight).dtype()) ||
                                                    input_of(weight).dtype() == dtype);
  const Tensor stored = takes_stored ? input_of(weight) : weight;
  return cast(make<Quantise>({stored}, dtype), DType::f32);
}

Tensor matmul(const Tensor& a, const Tensor& b) { return make<Matmul>({a, b}); }

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  Tensor y = make<Linear>({x, weight, bias});
  if (op_of<Reordered>(weight) == nullptr) return y;
  return linear(gather(x, input_of(weight, Reordered::sources), -1),
                input_of(weight, Reordered::stored), bias);
}

}  // namespace warploom
