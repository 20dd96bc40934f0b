#include "models/sam3/stages.h"

#include <algorithm>

#include "base/fail.h"
#include "models/sam3/detector.h"
#include "models/sam3/interactive.h"
#include "models/sam3/resampling.h"

namespace warploom::sam3 {
namespace {

std::string level_name(std::string_view neck, std::size_t index) {
  return fmt::format("image.{}.{}", neck, index);
}

Graph bits_of(const Tensor& values, double threshold) {
  const Tensor size = input("size", DType::f32, {2});
  return Graph().output("bits",
                        threshold_on_canvas(values, threshold, size, "columns", "column_bytes"));
}

}  // namespace

Stages::Stages(Network network, DType half) : network_(std::move(network)), half_(half) {
  const TrunkConfig& c = config().trunk;
  if (c.image_width != c.image_height || c.channels != 3) {
    fail(ErrorKind::unsupported, "segmenting needs a model of square RGB images, not of {}x{}x{}",
         c.image_width, c.image_height, c.channels);
  }
}

std::int64_t Stages::text_tokens() const {
  return std::min<std::int64_t>(config().text.positions, 32);
}

Graph Stages::trunk() const {
  const Tensor bytes = input("pixels", DType::u8, {image_side(), image_side(), 3});
  const Tensor pixels = grid_to_map(unsqueeze((cast(bytes, DType::f32) - 127.5) / 127.5, 0));
  return Graph().output("image.grid", network_.encode(pixels));
}

Graph Stages::detector_neck() const {
  const Pyramid levels =
      neck(network_.scopes().detector / "vision_encoder.neck", config().neck, grid_input());
  Graph graph;
  for (std::size_t i = 0; i < levels.size(); ++i)
    output_map(graph, level_name("detector", i), levels[i]);
  return graph;
}

Graph Stages::detect(bool has_examples) const {
  const Dim prompts = "prompts", examples = "examples";
  const ModelConfig& c = config();
  const Weights& w = network_.scopes().detector;
  const ImageTokens image(repeat_rows(detector_level(c.neck.scales.size() - 1), prompts));
  const Tensor real = arange(text_tokens()) < input("lengths", DType::i32, {prompts, 1});
  Prompt prompt = encode_text(network_.scopes(), c, input("ids", DType::i32, real.dims()), real);
  if (has_examples) {
    const Tensor labels = input("labels", DType::i32, {prompts, examples});
    Prompt shown = encode_examples(w / "geometry_encoder", c, image,
                                   input("boxes", DType::f32, {prompts, examples, 4}), labels);
    // A phrase without examples must give what it gives alone, whatever shares its batch.
    shown.mask = logical_and(shown.mask, not_equal(pick(labels, 1, 0), padding_label));
    prompt = joined(prompt, shown);
  }
  const Detections found = sam3::detect(w, c, image, prompt);
  const Tensor scores = sigmoid(found.logits) * sigmoid(found.presence);
  Graph graph;
  graph.output("found", concat({found.boxes, unsqueeze(scores, -1)}, -1));
  output_map(graph, "shared.memories", found.memory);
  return graph.output("shared.all_filters", found.filters);
}

Graph Stages::pixels() const {
  const Dim prompts = "prompts";
  const NeckConfig& c = config().neck;
  const Tensor row = input("row", DType::i32, {1});
  Pyramid levels;
  for (std::size_t i = 0; i + 1 < c.scales.size(); ++i) levels.push_back(detector_level(i));
  const Tensor memories = map_input("shared.memories", prompts, c.scales.back(), c.width);
  levels.push_back(grid_to_map(gather(map_to_grid(memories), row)));
  const Tensor filters =
      input("shared.all_filters", DType::f32, {prompts, config().queries, c.width + 1});
  Graph graph;
  output_map(graph, "shared.pixels", decode_pixels(network_.scopes().detector, levels));
  return graph.output("shared.filters", gather(filters, row));
}

Graph Stages::masks() const {
  const Dim count = "masks";
  const NeckConfig& c = config().neck;
  const Tensor filters = input("shared.filters", DType::f32, {1, config().queries, c.width + 1});
  const Tensor logits = mask_logits(gather(filters, input("kept", DType::i32, {count}), 1),
                                    map_input("shared.pixels", 1, c.scales.front(), c.width));
  return bits_of(sigmoid(reshape(logits, {count, logits.size(2), logits.size(3)})), 0.5);
}

Graph Stages::tracker_neck() const {
  const Pyramid levels =
      interactive_levels(network_.tracker(), *config().interactive, grid_input());
  Graph graph;
  for (std::size_t i = 0; i < levels.size(); ++i)
    output_map(graph, level_name("tracker", i), levels[i]);
  return graph;
}

Graph Stages::select(bool has_mask, bool multimask) const {
  const Dim points = "points";
  const InteractiveConfig& c = *config().interactive;
  const std::int64_t side = selection_side();
  const Pyramid levels = {map_input(level_name("tracker", 0), 1, 4, c.width / 8),
                          map_input(level_name("tracker", 1), 1, 2, c.width / 4),
                          map_input(level_name("tracker", 2), 1, 1, c.width)};
  Clicks clicks{input("points", DType::f32, {1, points, 2}),
                input("labels", DType::i32, {1, points}), input("count", DType::i32, {1})};
  if (has_mask) {
    // Black and white become the logits -10 and 10, as where the tracker takes a drawn mask.
    const Tensor grey = mean(cast(input("mask", DType::u8, {side, side, 3}), DType::f32), {-1});
    clicks.mask = reshape(grey * (20.0 / 255) - 10, {1, 1, side, side});
  }
  const Selection found = sam3::select(network_.tracker(), c, levels, clicks, multimask);
  return Graph()
      .output("scores", found.scores)
      .output("shared.selected", reshape(found.masks, {-1, side, side}));
}

Graph Stages::selected_masks(bool multimask) const {
  const std::int64_t count = multimask ? config().interactive->candidates : 1;
  return bits_of(input("shared.selected", DType::f32, {count, selection_side(), selection_side()}),
                 0);
}

Tensor Stages::grid_input() const {
  const TrunkConfig& c = config().trunk;
  return input("image.grid", DType::f32, {1, c.rows(), c.columns(), c.width});
}

Tensor Stages::map_input(const std::string& name, const Dim& rows, std::int64_t scale,
                         std::int64_t channels) const {
  const std::int64_t side = config().trunk.rows() * scale;
  return grid_to_map(cast(input(name, map_type(side), {rows, side, side, channels}), DType::f32));
}

Tensor Stages::detector_level(std::size_t index) const {
  return map_input(level_name("detector", index), 1, config().neck.scales[index],
                   config().neck.width);
}

void Stages::output_map(Graph& graph, const std::string& name, const Tensor& map) const {
  graph.output(name, cast(map_to_grid(map), map_type(map.size(2))));
}

/// The coarsest maps are small, and are the start of residual streams.
DType Stages::map_type(std::int64_t side) const {
  return side > config().trunk.rows() ? half_ : DType::f32;
}

}  // namespace warploom::sam3
