#include "models/sam3/stages.h"

#include <algorithm>

#include "base/fail.h"
#include "models/sam/canvas.h"
#include "models/sam3/detector.h"

namespace warploom::sam3 {

Stages::Stages(Network network, const MapPorts& maps) : network_(std::move(network)), maps_(maps) {
  const TrunkConfig& c = config().trunk;
  if (c.image_width != c.image_height || c.channels != 3) {
    fail(ErrorKind::unsupported, "segmenting needs a model of square RGB images, not of {}x{}x{}",
         c.image_width, c.image_height, c.channels);
  }
}

std::int64_t Stages::text_tokens() const {
  return std::min<std::int64_t>(config().text.positions, 32);
}

Graph Stages::trunk(const Tensor& pixels) const {
  return Graph().output("image.grid", network_.encode(grid_to_map((pixels - 127.5) / 127.5)));
}

Graph Stages::detector_neck() const {
  const Weights w = network_.scopes().detector / "vision_encoder.neck";
  return maps_.levels("detector", neck(w, config().neck, grid_input()));
}

Graph Stages::tracker_neck() const {
  return maps_.levels("tracker", network_.tracker_levels(grid_input()));
}

Graph Stages::phrases() const {
  const Tensor real = real_tokens(), ids = input("ids", DType::i32, real.dims());
  return Graph().output("shared.phrases",
                        encode_text(network_.scopes(), config(), ids, real).tokens);
}

Graph Stages::detect(bool has_examples) const {
  const Dim prompts = "prompts", examples = "examples";
  const ModelConfig& c = config();
  const Weights& w = network_.scopes().detector;
  const ImageTokens image(repeat_rows(detector_level(c.neck.scales.size() - 1), prompts));
  Prompt prompt{input("shared.phrases", DType::f32, {prompts, text_tokens(), c.encoder.width}),
                real_tokens()};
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
  maps_.output(graph, "shared.memories", found.memory);
  return graph.output("shared.all_filters", found.filters);
}

Graph Stages::pixels() const {
  const Dim prompts = "prompts";
  const NeckConfig& c = config().neck;
  const Tensor row = input("row", DType::i32, {1});
  Pyramid levels;
  for (std::size_t i = 0; i + 1 < c.scales.size(); ++i) levels.push_back(detector_level(i));
  const Tensor memories = maps_.input("shared.memories", prompts, c.scales.back(), c.width);
  levels.push_back(grid_to_map(gather(map_to_grid(memories), row)));
  const Tensor filters =
      input("shared.all_filters", DType::f32, {prompts, config().queries, c.width + 1});
  Graph graph;
  maps_.output(graph, "shared.pixels", decode_pixels(network_.scopes().detector, levels));
  return graph.output("shared.filters", gather(filters, row));
}

Graph Stages::masks(bool on_canvas) const {
  const Dim count = "masks";
  const NeckConfig& c = config().neck;
  const Tensor filters = input("shared.filters", DType::f32, {1, config().queries, c.width + 1});
  const Tensor logits = mask_logits(gather(filters, input("kept", DType::i32, {count}), 1),
                                    maps_.input("shared.pixels", 1, c.scales.front(), c.width));
  const Tensor squares = reshape(logits, {count, logits.size(2), logits.size(3)});
  return on_canvas ? threshold_on_canvas(sigmoid(squares), 0.5) : Graph().output("logits", squares);
}

Tensor Stages::grid_input() const {
  const TrunkConfig& c = config().trunk;
  return input("image.grid", DType::f32, {1, c.rows(), c.columns(), c.width});
}

Tensor Stages::real_tokens() const {
  return arange(text_tokens()) < input("lengths", DType::i32, {"prompts", 1});
}

Tensor Stages::detector_level(std::size_t index) const {
  const NeckConfig& c = config().neck;
  return maps_.input(MapPorts::level_name("detector", index), 1, c.scales[index], c.width);
}

}  // namespace warploom::sam3
