// Statistics are in f32 at least, whatever "stash_type" says.

#include "import/onnx/operators.h"
#include "ir/primitives.h"

namespace warploom::onnx {
namespace {

double epsilon_of(const Call& call) { return call.number("epsilon", 1e-5); }

/// In training mode, the statistics are those of the batch, and the running ones are updated.
Values batch_norm(const Call& call) {
  if (!call.flag("spatial", true)) refuse("spatial=0");
  const Tensor& x = call[0];
  require(x.rank() > 0, "needs at least one axis");
  const int axis = x.rank() > 1 ? 1 : 0;
  const auto parameter = [&](std::size_t index) {
    require(call[index].shape() == Shape{x.rank() > 1 ? x.size(1) : 1},
            "each parameter must have one element for each channel");
    return widened(call[index]);
  };
  const auto by_channel = [&](const Tensor& y) { return along(y, axis, x.rank()); };
  if (!call.flag("training_mode")) {
    const Tensor scale = parameter(1) * rsqrt(parameter(4) + epsilon_of(call));
    const Tensor shift = parameter(2) - parameter(3) * scale;
    return {cast(x * by_channel(scale) + by_channel(shift), x.dtype())};
  }
  std::vector<int> others = ir::identity_order(x.rank());
  std::erase(others, 1);
  const Tensor centre = reshape(mean(widened(x), others), {-1}), centred = x - by_channel(centre);
  const Tensor variance = reshape(mean(centred * centred, others), {-1});
  const Tensor scale = parameter(1) * rsqrt(variance + epsilon_of(call));
  const double momentum = call.number("momentum", 0.9);
  const auto running = [&](std::size_t index, const Tensor& current) {
    return cast(parameter(index) * momentum + current * (1 - momentum), call[index].dtype());
  };
  return {cast(centred * by_channel(scale) + by_channel(parameter(2)), x.dtype()),
          running(3, centre), running(4, variance)};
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
  const Tensor centre = mean(widened(rows), {-1}, true), centred = rows - centre;
  return {y, reshape(centre, kept),
          reshape(rsqrt(mean(centred * centred, {-1}) + epsilon_of(call)), kept)};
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
    if (x.shape() != Shape{groups}) return x;
    return reshape(expand(unsqueeze(x, 1), {groups, channels / groups}), {-1});
  };
  return group_norm(call[0], groups, by_channel(call[1]), by_channel(call[2]), epsilon_of(call));
}

Tensor lp_norm(const Call& call) {
  const Tensor x = widened(call[0]);
  const int axis = call.axis(x.rank(), -1);
  const std::int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) refuse("p={}", p);
  const Tensor norm = p == 1 ? sum(abs(x), {axis}, true) : sqrt(sum(x * x, {axis}, true));
  return cast(where(equal(norm, 0), 0, x / norm), call[0].dtype());
}

Tensor mean_variance_norm(const Call& call) {
  const Tensor x = widened(call[0]);
  std::vector<int> axes = resolve_axes(
      call.has("axes") ? call.attribute("axes").integers : Integers{0, 2, 3}, x.rank());
  if (axes.empty()) axes = ir::identity_order(x.rank());
  const Tensor centred = x - mean(x, axes, true);
  return cast(centred / (sqrt(mean(centred * centred, axes, true)) + call.number("epsilon", 1e-9)),
              call[0].dtype());
}

Tensor local_response_norm(const Call& call) {
  require(call.has("size"), "needs a size");
  const Tensor x = widened(call[0]);
  const std::int64_t size = call.sizes("size", 1, 1)[0];
  const Tensor windows =
      ir::make<ir::Unfold>({pad(x * x, 1, (size - 1) / 2, size / 2)}, 1, size, 1, 1);
  const Tensor energy = call.number("bias", 1) + call.number("alpha", 1e-4) * mean(windows, {2});
  return cast(x * pow(energy, -call.number("beta", 0.75)), call[0].dtype());
}

}  // namespace

Operators norm_operators() {
  return {
      {"BatchNormalization", batch_norm, "epsilon momentum training_mode spatial is_test"},
      {"LayerNormalization", layer_norm_node, "axis epsilon stash_type"},
      {"RMSNormalization", rms_norm_node, "axis epsilon stash_type"},
      {"GroupNormalization", group_norm_node, "num_groups epsilon stash_type"},
      {"InstanceNormalization",
       [](const Call& c) { return group_norm(c[0], c[0].size(1), c[1], c[2], epsilon_of(c)); },
       "epsilon"},
      {"LpNormalization", lp_norm, "axis p"},
      {"MeanVarianceNormalization", mean_variance_norm, "axes epsilon"},
      {"LRN", local_response_norm, "alpha beta bias size"},
  };
}

}  // namespace warploom::onnx
