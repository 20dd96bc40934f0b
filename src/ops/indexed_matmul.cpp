#include "warploom/ops/indexed_matmul.h"

#include "ir/composites.h"
#include "ops/helpers.h"
#include "warploom/ops/shapes.h"

namespace warploom {
namespace {

using namespace ir;
using namespace ops;

Tensor chosen(const Tensor& x, const Tensor& indices) {
  if (!indices) return x;
  check(x.rank() >= 2, "gather_matmul", {x}, "needs matrices");
  return gather(reshape(x, {product(sub_shape(x.dims(), 0, -2)), x.dim(-2), x.dim(-1)}), indices);
}

Tensor masked(const Tensor& x, const Tensor& mask, std::int64_t block) {
  if (!mask) return x;
  const auto blocks = [&](int axis) { return (x.dim(axis) + block - 1) / block; };
  check(mask.rank() >= 2 && can_equal(mask.dim(-2), blocks(-2)) &&
            can_equal(mask.dim(-1), blocks(-1)),
        "block_masked_matmul", {x, mask}, "the mask must be [..., {}, {}]", blocks(-2), blocks(-1));
  Tensor each = mask;
  for (const int axis : {-2, -1}) each = gather(each, arange(x.dim(axis)) / block, axis);
  return where(cast(each, DType::boolean), x * cast(each, x.dtype()), 0);
}

}  // namespace

Tensor gather_matmul(const Tensor& a, const Tensor& b, const Tensor& a_indices,
                     const Tensor& b_indices) {
  return matmul(chosen(a, a_indices), chosen(b, b_indices));
}

Tensor gather_linear(const Tensor& x, const Tensor& weights, const Tensor& indices) {
  check(weights.rank() == 3 && x.rank() >= 2 && can_equal(x.dim(-1), weights.dim(2)),
        "gather_linear", {x, weights}, "needs x [..., m, in] and weights [count, out, in]");
  const std::optional<Dims> batch = broadcast_shapes(sub_shape(x.dims(), 0, -2), indices.dims());
  check(batch.has_value(), "gather_linear", {x, indices}, "the leading axes do not broadcast");
  if (!is_float(x.dtype()) || !is_float(weights.dtype())) {
    return matmul(x, swap_axes(gather(weights, indices), -1, -2));
  }
  const Dims all = batch.value_or(Dims()), matrix{x.dim(-2), x.dim(-1)};
  // The lookup checks the range, which the kernels then need not.
  const Tensor choices =
      reshape(expand(gather(arange(weights.dim(0), DType::i32), indices), all), {product(all)});
  const bool is_reordered = op_of<Reordered>(weights) != nullptr;
  const FactoredWeight factors =
      factor_weight(is_reordered ? input_of(weights, Reordered::stored) : weights);
  Tensor rows = reshape(expand(x, all + matrix), Dims{product(all)} + matrix);
  if (is_reordered) {
    const Tensor sources = unsqueeze(gather(input_of(weights, Reordered::sources), choices), 1);
    rows = take_along(rows, expand(sources, with_size(rows.dims(), -1, sources.dim(-1))), -1);
  }
  Tensor y = make<GatherLinear>({rows, factors.values, choices});
  if (factors.row_scales) y = y * unsqueeze(gather(factors.row_scales, choices), 1);
  return reshape(y, all + Dims{x.dim(-2), weights.dim(1)});
}

Tensor block_masked_matmul(const Tensor& a, const Tensor& b, std::int64_t block,
                           const BlockMasks& masks) {
  check(a.rank() >= 2 && b.rank() >= 2 && block > 0, "block_masked_matmul", {a, b},
        "needs matrices, and a block of at least 1");
  return masked(matmul(masked(a, masks.a, block), masked(b, masks.b, block)), masks.result, block);
}

// Both sides are hidden, or what is not finite outside a segment would reach it.
Tensor segmented_matmul(const Tensor& a, const Tensor& b, const Tensor& segments) {
  check(a.rank() == 2 && b.rank() == 2 && is_integer(segments.dtype()) && segments.rank() >= 1 &&
            always_equal(segments.dim(-1), 2),
        "segmented_matmul", {a, b, segments}, "needs two matrices, and integer segments [..., 2]");
  const Tensor k = arange(a.dim(1), DType::i64);
  const Tensor inside = logical_and(k >= slice(segments, -1, 0, 1), k < slice(segments, -1, 1, 2));
  return matmul(where(unsqueeze(inside, -2), a, 0), where(unsqueeze(inside, -1), b, 0));
}

}  // namespace warploom
