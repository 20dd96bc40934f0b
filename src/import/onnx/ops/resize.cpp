#include <algorithm>
#include <cmath>

#include "import/onnx/operators.h"
#include "warploom/ops/resampling.h"

namespace warploom::onnx {
namespace {

/// Before opset 11 there were no settings.
bool is_old(const Call& call) { return call.opset < 11 || call.node.op == "Upsample"; }

ResizeOptions options_of(const Call& call) {
  return {.interpolation = call.named<Interpolation>("mode", {"nearest", "linear", "cubic"}),
          .coordinates = is_old(call) ? Coordinates::asymmetric
                                      : call.named<Coordinates>(
                                            "coordinate_transformation_mode",
                                            {"half_pixel", "half_pixel_symmetric",
                                             "pytorch_half_pixel", "tf_half_pixel_for_nn",
                                             "asymmetric", "align_corners", "tf_crop_and_resize"}),
          .rounding = call.named<Rounding>(
              "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
          .antialias = call.flag("antialias"),
          .exclude_outside = call.flag("exclude_outside"),
          .cubic_coefficient = call.number("cubic_coeff_a", -0.75),
          .extrapolation = call.number("extrapolation_value", 0)};
}

void take_sizes(const Call& call, const Dims& sizes, std::vector<ResizedAxis>& axes) {
  require(sizes.size() == axes.size(), "needs a size for each of {} axes", axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) axes[i].size = sizes[i];
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch") return;
  const auto input = [&](const ResizedAxis& axis) {
    return static_cast<double>(call[0].size(axis.axis));
  };
  std::vector<double> scales(axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    scales[i] = static_cast<double>(sizes[i]) / input(axes[i]);
  }
  const double scale = policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
  for (ResizedAxis& axis : axes) {
    require(scale * input(axis) <= max_size, "axis {} would be too long", axis.axis);
    axis = {axis.axis, std::llround(scale * input(axis)), scale};
  }
}

void take_scales(const Call& call, std::vector<ResizedAxis>& axes, Coordinates coordinates) {
  const std::vector<float> scales = call.has("scales") ? call.attribute("scales").floats
                                                       : call.known_floats(is_old(call) ? 1 : 2);
  require(scales.size() == axes.size(), "needs a scale or a size for each of {} axes", axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    axes[i].scale = scales[i];
    const Dim& input = call[0].dim(axes[i].axis);
    if (!input.is_number()) continue;
    // The runtimes multiply in f32.
    const auto width = static_cast<float>(static_cast<double>(input) * scales[i]);
    require(width >= 1 && width <= max_size, "axis {} would get size {}", axes[i].axis,
            std::floor(width));
    axes[i].size = static_cast<std::int64_t>(width);
    // ONNX's tests of the time align the corners of the unrounded size, and its runtimes do not.
    if (call.opset < 18 && coordinates == Coordinates::align_corners &&
        width != std::floor(width)) {
      refuse("align_corners with a scale that gives a fractional size, before opset 18,");
    }
  }
}

Tensor resize_node(const Call& call) {
  Tensor x = call[0];
  ResizeOptions options = options_of(call);
  std::vector<ResizedAxis> axes;
  for (const int axis : call.has("axes") ? resolve_axes(call.attribute("axes").integers, x.rank())
                                         : ir::identity_order(x.rank())) {
    axes.push_back({axis});
  }
  if (const Dims sizes = call.has(3) ? call.known_dims(3) : Dims(); !sizes.empty()) {
    take_sizes(call, sizes, axes);
  } else {
    take_scales(call, axes, options.coordinates);
  }
  if (options.coordinates == Coordinates::tf_crop_and_resize) {
    const std::vector<float> region = call.known_floats(1);
    require(region.size() == 2 * axes.size(), "needs two edges for each of {} axes", axes.size());
    for (std::size_t i = 0; i < axes.size(); ++i) {
      axes[i].start = region[i];
      axes[i].end = region[axes.size() + i];
    }
  }
  if (!is_old(call)) return resize_axes(x, axes, options);
  // An axis that shrinks rounded up, and one that grows rounded down.
  const auto growing =
      std::ranges::partition(axes, [](const ResizedAxis& a) { return a.scale < 1; });
  options.rounding = Rounding::ceil;
  x = resize_axes(x, {axes.begin(), growing.begin()}, options);
  options.rounding = Rounding::floor;
  return resize_axes(x, {growing.begin(), growing.end()}, options);
}

}  // namespace

Operators resize_operators() {
  return {
      {"Resize", resize_node,
       "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
       "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"},
      {"Upsample", resize_node, "mode scales"},
  };
}

}  // namespace warploom::onnx
