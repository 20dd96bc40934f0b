#include "ir/rules.h"
#include "warploom/ops.h"

namespace warploom {
namespace {

using namespace ir;

/// Inputs: x, cos and sin.
struct Rope final : Composite {
  explicit Rope(RopePairs pairs) : pairs(pairs) {}
  std::string_view name() const override { return "rope"; }

  std::string attributes() const override {
    return pairs == RopePairs::half_split ? "half_split" : "adjacent";
  }

  Types infer(Inputs inputs) const override {
    const Tensor &x = inputs[0], &cos = inputs[1], &sin = inputs[2];
    require(
        is_float(x.dtype()) && x.rank() > 0 && cos.rank() > 0 && can_equal(cos.dims(), sin.dims()),
        "needs floats x [..., features], and tables of one shape [..., pairs]");
    require(can_fit(2 * cos.dim(-1), x.dim(-1)), "{} pairs need {} features", cos.dim(-1),
            2 * cos.dim(-1));
    require(broadcasts_to(cos.dims(), with_size(x.dims(), -1, cos.dim(-1))),
            "the tables do not broadcast against the leading axes of x");
    return {x.spec()};
  }

  // Each pair gets an axis of its own. Flipping that axis is a view, so the rotation is one
  // elementwise formula that fuses with its neighbours.
  std::vector<Tensor> decompose(Inputs inputs) const override {
    const Tensor& x = inputs[0];
    const std::int64_t count = inputs[1].dim(-1);
    const bool adjacent = pairs == RopePairs::adjacent;
    const int pair_axis = adjacent ? -1 : -2;
    const Tensor rotated = slice(x, -1, 0, 2 * count);
    const Tensor paired =
        reshape(widened(rotated),
                sub_shape(x.dims(), 0, -1) + (adjacent ? Dims{count, 2} : Dims{2, count}));
    const Tensor sign = reshape(arange(2, DType::f32) * 2 - 1, adjacent ? Dims{2} : Dims{2, 1});
    const Tensor turned = paired * unsqueeze(inputs[1], pair_axis) +
                          flip(paired, pair_axis) * sign * unsqueeze(inputs[2], pair_axis);
    const Tensor result = cast(reshape(turned, rotated.dims()), x.dtype());
    if (2 * count == x.dim(-1)) return {result};
    return {concat({result, slice(x, -1, 2 * count, x.dim(-1))}, -1)};
  }

  RopePairs pairs;
};

}  // namespace

Tensor rope(const Tensor& x, const Tensor& cos, const Tensor& sin, RopePairs pairs) {
  return make<Rope>({x, cos, sin}, pairs);
}

}  // namespace warploom
