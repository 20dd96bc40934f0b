// Sampling at run-time coordinates, and the ops on boxes.

#include "import/onnx/operators.h"
#include "warploom/ops/detection.h"
#include "warploom/ops/resampling.h"

namespace warploom::onnx {
namespace {

Tensor grid_sample_node(const Call& call) {
  using enum Interpolation;
  const std::string_view mode =
      call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  return grid_sample(call[0], call[1],
                     {mode == "nearest"         ? nearest
                      : mode.ends_with("cubic") ? cubic
                                                : linear,
                      call.named<GridPadding>("padding_mode", {"zeros", "border", "reflection"}),
                      call.flag("align_corners")});
}

Tensor roi_align_node(const Call& call) {
  const bool aligned =
      call.opset >= 16 && call.choice("coordinate_transformation_mode",
                                      {"half_pixel", "output_half_pixel"}) == "half_pixel";
  return roi_align(call[0], call[1], call[2], call.sizes("output_height", 1, 1)[0],
                   call.sizes("output_width", 1, 1)[0],
                   {.spatial_scale = call.number("spatial_scale", 1),
                    .samples = static_cast<int>(call.sizes("sampling_ratio", 1, 0)[0]),
                    .aligned = aligned,
                    .takes_largest = call.choice("mode", {"avg", "max"}) == "max"});
}

Tensor suppression_node(const Call& call) {
  SuppressionOptions options{
      .iou_threshold = call.has(3) ? Operand(call[3]) : Operand(0),
      .max_per_class = call.has(2) ? std::max<std::int64_t>(call.known_integer(2), 0) : 0,
      .centred = call.flag("center_point_box")};
  if (call.has(4)) options.score_threshold = call[4];
  const auto [chosen, count] = non_max_suppression(call[0], call[1], options);
  return slice(chosen, 0, 0, call.size_from(count));
}

}  // namespace

Operators sampling_operators() {
  return {
      {"GridSample", grid_sample_node, "align_corners mode padding_mode"},
      {"RoiAlign", roi_align_node,
       "coordinate_transformation_mode mode output_height output_width sampling_ratio "
       "spatial_scale"},
      {"NonMaxSuppression", suppression_node, "center_point_box"},
  };
}

}  // namespace warploom::onnx
