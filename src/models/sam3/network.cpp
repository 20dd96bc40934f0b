#include "models/sam3/network.h"

#include "base/fail.h"
#include "models/sam3/detector.h"
#include "models/sam3/interactive.h"
#include "warploom/sam3.h"

namespace warploom::sam3 {
namespace {

/// The global blocks' positions are laid out for one size of image, as in the reference.
bool fits(const TrunkConfig& c, std::int64_t rows, std::int64_t columns) {
  return rows * columns == c.rows() * c.columns();
}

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

Network::Network(const ModelConfig& config, const Weights& weights)
    : Network(config, find_scopes(config, weights)) {}

// These graphs take every weight, so one that is wrong is found now.
Network::Network(ModelConfig config, Scopes scopes)
    : config_(std::move(config)), scopes_(std::move(scopes)) {
  const TrunkConfig& t = config_.trunk;
  detector({1, t.channels, t.image_height, t.image_width}, 1, 1);
  if (!scopes_.tracker) return;
  const InteractiveConfig& c = *config_.interactive;
  const Pyramid levels = interactive_levels(tracker(), c, full({1, 1, 1, t.width}, 0));
  for (const bool masks : {false, true})
    select(tracker(), c, levels, click_inputs(1, {.masks = masks}, levels[0].size(2)), true);
}

std::map<std::string, Shape> Network::weight_shapes(const ModelConfig& config) {
  return declared_weights(
      [&](const Weights& w) { const Network network(config, published_scopes(config, w)); });
}

const Scopes::Tracker& Network::tracker() const {
  if (scopes_.tracker) return *scopes_.tracker;
  fail(
      ErrorKind::unsupported,
      "this checkpoint has only SAM 3's detector, which takes phrases and example boxes; to select "
      "an object by points, a box or a mask, use one with the tracker too, such as {}",
      Sam3::default_model);
}

Tensor Network::encode(const Tensor& pixels) const {
  const TrunkConfig& c = config_.trunk;
  if (pixels.size(1) != c.channels ||
      !fits(c, pixels.size(2) / c.patch, pixels.size(3) / c.patch)) {
    reject("'pixel_values' must be [batch, {}, {}, {}] for this config, and is {}", c.channels,
           c.image_height, c.image_width, to_string(pixels.shape()));
  }
  return trunk_blocks(backbone(), c, embed_patches(backbone(), c, pixels));
}

Graph Network::trunk(const Shape& pixels) const {
  return Graph().output("last_hidden_state",
                        grid_to_tokens(encode(input("pixel_values", DType::f32, pixels))));
}

Graph Network::blocks(const Shape& grid) const {
  const TrunkConfig& c = config_.trunk;
  const bool is_grid = grid.size() == 4 && fits(c, grid[1], grid[2]);
  if (!(is_grid || (grid.size() == 3 && fits(c, grid[1], 1))) || grid.back() != c.width) {
    reject(
        "'hidden_states' must be [batch, {0}, {1}, {2}] or [batch, {3}, {2}] for this config, and "
        "is {4}",
        c.rows(), c.columns(), c.width, c.rows() * c.columns(), to_string(grid));
  }
  const Tensor x = reshape(input("hidden_states", DType::f32, grid),
                           is_grid ? grid : Shape{grid[0], c.rows(), c.columns(), c.width});
  return Graph().output("last_hidden_state", grid_to_tokens(trunk_blocks(backbone(), c, x)));
}

Graph Network::detector(const Shape& pixels, std::int64_t tokens, std::int64_t boxes) const {
  if (tokens > config_.text.positions) {
    reject("'input_ids' has {} tokens, and the text encoder only {} positions", tokens,
           config_.text.positions);
  }
  const Weights& w = scopes_.detector;
  const std::int64_t batch = pixels[0];
  Pyramid levels = neck(w / "vision_encoder.neck", config_.neck,
                        encode(input("pixel_values", DType::f32, pixels)));
  const ImageTokens image(levels.back());
  Prompt prompt = encode_text(scopes_, config_, input("input_ids", DType::i32, {batch, tokens}),
                              not_equal(input("attention_mask", DType::i32, {batch, tokens}), 0));
  if (boxes > 0) {
    prompt =
        joined(prompt, encode_examples(w / "geometry_encoder", config_, image,
                                       input("input_boxes", DType::f32, {batch, boxes, 4}),
                                       input("input_boxes_labels", DType::i32, {batch, boxes})));
  }
  const Detections found = detect(w, config_, image, prompt);
  levels.back() = found.memory;
  return Graph()
      .output("pred_masks", mask_logits(found.filters, decode_pixels(w, levels)))
      .output("pred_boxes", found.boxes)
      .output("pred_logits", found.logits)
      .output("presence_logits", found.presence);
}

Graph Network::interactive(const Shape& pixels, const InteractiveInputs& inputs,
                           bool multimask) const {
  const Scopes::Tracker& w = tracker();
  const InteractiveConfig& c = *config_.interactive;
  const Pyramid levels =
      interactive_levels(w, c, encode(input("pixel_values", DType::f32, pixels)));
  const std::int64_t batch = pixels[0], side = levels[0].size(2);
  const Selection found = select(w, c, levels, click_inputs(batch, inputs, side), multimask);
  return Graph()
      .output("pred_masks", reshape(found.masks, {batch, inputs.objects, -1, side, side}))
      .output("iou_scores", reshape(found.scores, {batch, inputs.objects, -1}))
      .output("object_score_logits", reshape(found.object_logit, {batch, inputs.objects, 1}));
}

}  // namespace warploom::sam3
