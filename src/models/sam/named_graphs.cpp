#include "models/sam/named_graphs.h"

#include "base/fail.h"
#include "models/registry/graph_inputs.h"

namespace warploom::sam {
namespace {

using registry::shape_of;

Clicks click_inputs(std::int64_t batch, const InteractiveInputs& given, std::int64_t mask_side) {
  const std::int64_t rows = batch * given.objects;
  std::vector<Tensor> points, labels;
  const auto add = [&](const Tensor& x_y, const Tensor& label) {
    points.push_back(reshape(x_y, {rows, -1, 2}));
    labels.push_back(reshape(label, {rows, -1}));
  };
  const auto end_mark = [&] { add(full({rows, 2}, 0), full({rows}, not_a_point, DType::i32)); };
  if (given.points > 0) {
    add(input("input_points", DType::f32, {batch, given.objects, given.points, 2}),
        input("input_labels", DType::i32, {batch, given.objects, given.points}));
  }
  if (given.boxes) {
    add(input("input_boxes", DType::f32, {batch, given.objects, 4}),
        expand(arange(2) + first_corner, {rows, 2}));
  }
  if (points.empty()) end_mark();
  end_mark();
  Clicks clicks{concat(points, 1), concat(labels, 1)};
  if (given.masks) {
    clicks.mask =
        repeat_rows(input("input_masks", DType::f32, {batch, 1, mask_side, mask_side}), rows);
  }
  return clicks;
}

}  // namespace

const Shape& pixels_shape(const NamedArrays& inputs) {
  return shape_of(inputs, "pixel_values", {"batch", "channels", "height", "width"});
}

void default_to_ones(NamedArrays& inputs, const std::string& name, const Shape& shape) {
  inputs.try_emplace(name, shape, std::vector<std::int32_t>(element_count(shape), 1));
}

InteractiveInputs complete_interactive(NamedArrays& inputs) {
  InteractiveInputs given{.boxes = inputs.contains("input_boxes"),
                          .masks = inputs.contains("input_masks")};
  if (given.boxes) given.objects = shape_of(inputs, "input_boxes", {"batch", "objects", "4"})[1];
  if (inputs.contains("input_points")) {
    const Shape shape = shape_of(inputs, "input_points", {"batch", "objects", "points", "2"});
    given.objects = shape[1];
    given.points = shape[2];
    default_to_ones(inputs, "input_labels", {shape[0], shape[1], shape[2]});
  }
  return given;
}

Graph interactive_graph(const Head& head, const Pyramid& levels, const InteractiveInputs& inputs,
                        bool multimask) {
  const std::int64_t batch = levels[0].size(0), side = levels[0].size(2);
  const Selection found =
      head.select(head.without_memory(levels), click_inputs(batch, inputs, side), multimask);
  return Graph()
      .output("pred_masks", reshape(found.masks, {batch, inputs.objects, -1, side, side}))
      .output("iou_scores", reshape(found.scores, {batch, inputs.objects, -1}))
      .output("object_score_logits", reshape(found.object_logit, {batch, inputs.objects, 1}));
}

Graph memory_graph(const MemoryNetwork& network, const NamedArrays& inputs) {
  const MemoryConfig& c = network.config;
  const Shape& given = shape_of(inputs, "masks", {"objects", "frames", "rows", "columns"});
  const std::int64_t objects = given[0], frames = given[1], side = network.head.side;
  if (frames > c.recent + 1) reject("'masks' may have no more than {} frames", c.recent + 1);
  const Tensor map = input("features", DType::f32, {1, c.width, side, side});
  const Tensor logits = input("masks", DType::f32, {objects, frames, 4 * side, 4 * side});
  const Tensor masks = sigmoid(stretched(reshape(logits, {-1, 1, 4 * side, 4 * side}), 16 * side));
  const Tensor memories = network.encode(map, masks, full({objects * frames, 1}, 1) > 0);
  const Tensor ages = expand(arange(frames + 1), {objects, frames + 1});
  const Tensor counts = full({objects}, static_cast<double>(frames), DType::i32);
  const Recollection past{
      .memories = pad(reshape(memories, {objects, frames, side * side, c.channels}), 1, 0, 1),
      .ages = minimum(ages, frames - 1),
      .memory_counts = counts,
      .pointers = input("pointers", DType::f32, {objects, frames, c.width}),
      .distances =
          cast(slice(ages, 1, 0, frames), DType::f32) / std::max<double>(c.pointers - 1, 1),
      .pointer_counts = counts};
  return Graph().output("conditioned_features", network.attend(map, past));
}

NamedArrays memory_example(const HeadConfig& config, std::int64_t side) {
  return {{"features", Array(DType::f32, {1, config.width, side, side})},
          {"masks", Array(DType::f32, {1, 1, 4 * side, 4 * side})},
          {"pointers", Array(DType::f32, {1, 1, config.width})}};
}

}  // namespace warploom::sam
