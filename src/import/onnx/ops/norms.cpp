// Statistics are in f32 at least, whatever "stash_type" says.

#include "warploom/ops/norms.h"
#include "import/onnx/operators.h"
#include "warploom/ops/reductions.h"
#include "warploom/ops/shapes.h"

namespace warploom::onnx {
namespace {

double epsilon_of(const Call& call) { return call.number("epsilon", 1e-5); }

/// In training mode, the statistics are those of the batch, and the running ones are updated.
Values batch_norm_node(const Call& call) {
  if (!call.flag("spatial", true)) refuse("spatial=0");
  require(call[0].rank() > 0, "needs at least one axis");
  const Tensor x = call[0].rank() > 1 ? call[0] : unsqueeze(call[0], 1);
  const auto normed = [&](const Tensor& centre, const Tensor& spread) {
    return reshape(batch_norm(x, centre, spread, call[1], call[2], epsilon_of(call)),
                   call[0].dims());
  };
  if (!call.flag("training_mode")) return {normed(call[3], call[4])};
  std::vector<int> others = ir::identity_order(x.rank());
  std::erase(others, 1);
  const Tensor centre = mean(widened(x), others), spread = variance(widened(x), others);
  const double momentum = call.number("momentum", 0.9);
  const auto running = [&](const Tensor& old, const Tensor& current) {
    require(old.dims() == current.dims(), "each parameter must have one element for each channel");
    return cast(widened(old) * momentum + current * (1 - momentum), old.dtype());
  };
  return {normed(centre, spread), running(call[3], centre), running(call[4], spread)};
}

/// The axes from "axis" on, as one.
Tensor rows_of(const Call& call) {
  const int axis = call.axis(call[0].rank(), -1);
  return reshape(call[0], sub_shape(call[0].dims(), 0, axis) +
                              Dims{element_count(sub_shape(call[0].dims(), axis, call[0].rank()))});
}

Values layer_norm_node(const Call& call) {
  const Tensor &x = call[0], rows = rows_of(call), bias = call.optional(2);
  const Dims row{x.dim(-1)};
  Tensor y;
  if (rows.rank() == x.rank() && call[1].dims() == row && (!bias || bias.dims() == row)) {
    y = layer_norm(x, call[1], bias, epsilon_of(call));
  } else {
    y = reshape(layer_norm(rows, {}, {}, epsilon_of(call)), x.dims()) * call[1];
    if (bias) y = y + bias;
  }
  const Dims kept = sub_shape(rows.dims(), 0, -1) + Shape(x.rank() - rows.rank() + 1, 1);
  return {y, reshape(mean(widened(rows), {-1}), kept),
          reshape(rsqrt(variance(widened(rows), {-1}) + epsilon_of(call)), kept)};
}

Tensor rms_norm_node(const Call& call) {
  return reshape(rms_norm(rows_of(call), {}, epsilon_of(call)), call[0].dims()) * call[1];
}

/// Before opset 21, the gain and bias had one element for each group.
Tensor group_norm_node(const Call& call) {
  const std::int64_t groups = call.integer("num_groups"), channels = call[0].size(1);
  require(groups > 0 && channels % groups == 0, "{} channels do not fit {} groups", channels,
          groups);
  const auto by_channel = [&](const Tensor& x) {
    return x.shape() == Shape{groups} ? repeat(x, channels / groups, 0) : x;
  };
  return group_norm(call[0], groups, by_channel(call[1]), by_channel(call[2]), epsilon_of(call));
}

Tensor lp_norm(const Call& call) {
  const std::int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) refuse("p={}", p);
  return normalise(call[0], {call.axis(call[0].rank(), -1)}, static_cast<double>(p), 0);
}

Tensor mean_variance_norm(const Call& call) {
  const Tensor& x = call[0];
  const std::vector<int> axes = resolve_axes(
      call.has("axes") ? call.attribute("axes").integers : Integers{0, 2, 3}, x.rank());
  return standardise(x, axes.empty() ? ir::identity_order(x.rank()) : axes,
                     call.number("epsilon", 1e-9));
}

Tensor local_response_node(const Call& call) {
  require(call.has("size"), "needs a size");
  return local_response_norm(call[0], call.sizes("size", 1, 1)[0], call.number("alpha", 1e-4),
                             call.number("beta", 0.75), call.number("bias", 1));
}

}  // namespace

Operators norm_operators() {
  return {
      {"BatchNormalization", batch_norm_node, "epsilon momentum training_mode spatial is_test"},
      {"LayerNormalization", layer_norm_node, "axis epsilon stash_type"},
      {"RMSNormalization", rms_norm_node, "axis epsilon stash_type"},
      {"GroupNormalization", group_norm_node, "num_groups epsilon stash_type"},
      {"InstanceNormalization",
       [](const Call& c) { return instance_norm(c[0], c[1], c[2], epsilon_of(c)); }, "epsilon"},
      {"LpNormalization", lp_norm, "axis p"},
      {"MeanVarianceNormalization", mean_variance_norm, "axes epsilon"},
      {"LRN", local_response_node, "alpha beta bias size"},
  };
}

}  // namespace warploom::onnx
