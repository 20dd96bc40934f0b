#include <cmath>

#include <algorithm>

#include "ir/primitives.h"
#include "ir/rules.h"
#include "warploom/ops.h"

namespace warploom {
namespace {

using namespace ir;

/// Moves the axes to the end and merges them, since the primitive reduces the last axis only.
Tensor reduce(std::string_view name, ReduceOp op, const Tensor& x, const std::vector<int>& axes,
              bool keep_axes) {
  std::vector<bool> reduced(x.rank());
  for (const int axis : axes) {
    const int resolved = resolve_axis(name, x, axis);
    if (reduced[resolved]) reject("{}: axis {} is named twice", name, axis);
    reduced[resolved] = true;
  }
  Dims kept, with_ones;
  Dim extent = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    with_ones.push_back(reduced[axis] ? Dim(1) : x.dim(axis));
    if (reduced[axis]) {
      extent *= x.dim(axis);
    } else {
      kept.push_back(x.dim(axis));
    }
  }
  std::vector<int> order = identity_order(x.rank());
  std::ranges::stable_partition(order, [&](int axis) { return !reduced[axis]; });
  const Tensor rows = reshape(transpose(x, order), kept + Dims{extent});
  return reshape(make<Reduce>({rows}, op), keep_axes ? with_ones : kept);
}

/// Applies an op on the last axis to another.
template <typename LastAxisOp>
Tensor along(std::string_view name, const Tensor& x, int axis) {
  const int resolved = resolve_axis(name, x, axis);
  return swap_axes(make<LastAxisOp>({swap_axes(x, resolved, -1)}), resolved, -1);
}

struct Argmax final : Composite {
  std::string_view name() const override { return "argmax"; }
  Types infer(Inputs inputs) const override {
    require(inputs[0].dtype() != DType::boolean, "needs numbers");
    require(can_fit(1, inputs[0].dim(-1)), "the axis has no elements");
    return {{DType::i64, with_size(inputs[0].dims(), -1, 1)}};
  }
  std::vector<Tensor> decompose(Inputs inputs) const override {
    const Tensor& x = inputs[0];
    const Tensor is_largest = logical_or(equal(x, max(x, {-1}, true)), not_equal(x, x));
    return {min(where(is_largest, arange(x.dim(-1), DType::i64), x.dim(-1)), {-1}, true)};
  }
};

struct Softmax final : Composite {
  std::string_view name() const override { return "softmax"; }
  Types infer(Inputs inputs) const override {
    require(is_float(inputs[0].dtype()), "needs floats");
    return {inputs[0].spec()};
  }
  std::vector<Tensor> decompose(Inputs inputs) const override {
    const Tensor x = widened(inputs[0]);
    const Tensor weights = exp(x - max(x, {-1}, true));
    return {cast(weights * (1 / sum(weights, {-1}, true)), inputs[0].dtype())};
  }
};

/// Inputs: x, an optional gain and an optional bias.
struct Norm final : Composite {
  Norm(bool centred, double epsilon) : centred(centred), epsilon(epsilon) {}
  std::string_view name() const override { return centred ? "layer_norm" : "rms_norm"; }
  std::string attributes() const override { return fmt::format("epsilon={}", epsilon); }
  Types infer(Inputs inputs) const override {
    const Tensor& x = inputs[0];
    require(is_float(x.dtype()) && x.rank() > 0, "needs floats with at least one axis");
    require(std::isfinite(epsilon), "epsilon is {}", epsilon);
    for (const Tensor& parameter : inputs.subspan(1)) {
      require(!parameter || can_equal(parameter.dims(), Dims{x.dim(-1)}),
              "the gain and bias must be [{}]", x.dim(-1));
    }
    return {x.spec()};
  }
  std::vector<Tensor> decompose(Inputs inputs) const override {
    const Tensor &gain = inputs[1], &bias = inputs[2];
    Tensor x = widened(inputs[0]);
    if (centred) x = x - mean(x, {-1}, true);
    x = x * rsqrt(mean(x * x, {-1}, true) + epsilon);
    if (gain) x = x * gain;
    if (bias) x = x + bias;
    return {cast(x, inputs[0].dtype())};
  }

  bool centred;
  double epsilon;
};

}  // namespace

Tensor sum(const Tensor& x, const std::vector<int>& axes, bool keep_axes) {
  const Tensor terms = is_float(x.dtype()) ? x : cast(x, DType::i64);
  return reduce("sum", ReduceOp::sum, terms, axes, keep_axes);
}

Tensor mean(const Tensor& x, const std::vector<int>& axes, bool keep_axes) {
  const Tensor total = reduce("mean", ReduceOp::sum, widened(x), axes, keep_axes);
  Dim count = 1;
  for (const int axis : axes) count *= x.dim(axis);
  return cast(total / count, is_float(x.dtype()) ? x.dtype() : DType::f32);
}

Tensor max(const Tensor& x, const std::vector<int>& axes, bool keep_axes) {
  return reduce("max", ReduceOp::max, x, axes, keep_axes);
}

Tensor min(const Tensor& x, const std::vector<int>& axes, bool keep_axes) {
  return reduce("min", ReduceOp::min, x, axes, keep_axes);
}

Tensor argmax(const Tensor& x, int axis, bool keep_axis) {
  const Tensor indices = along<Argmax>("argmax", x, axis);
  Dims shape = indices.dims();
  if (!keep_axis) shape.erase(shape.begin() + resolve_axis("argmax", x, axis));
  return reshape(indices, shape);
}

Tensor softmax(const Tensor& x, int axis) { return along<Softmax>("softmax", x, axis); }

Tensor layer_norm(const Tensor& x, const Tensor& gain, const Tensor& bias, double epsilon) {
  return make<Norm>({x, gain, bias}, true, epsilon);
}

Tensor rms_norm(const Tensor& x, const Tensor& gain, double epsilon) {
  return make<Norm>({x, gain, {}}, false, epsilon);
}

}  // namespace warploom
