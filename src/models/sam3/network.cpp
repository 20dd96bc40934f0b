#include "models/sam3/network.h"

#include "base/fail.h"
#include "models/sam3/detector.h"
#include "warploom/sam3.h"

namespace warploom::sam3 {
namespace {

/// The global blocks' positions are laid out for one size of image, as in the reference.
bool fits(const TrunkConfig& c, std::int64_t rows, std::int64_t columns) {
  return rows * columns == c.rows() * c.columns();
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
  tracker_levels(full({1, 1, 1, t.width}, 0));
  tracker().check_weights();
}

std::map<std::string, Shape> Network::weight_shapes(const ModelConfig& config) {
  return declared_weights([&](const Weights& w) {
    const Network network(config, published_scopes(config, w));
    if (config.tracker && MemoryConfig::is_supported(config.tracker->source))
      const MemoryNetwork memory(network.tracker(), usual_anchors);
  });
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

Pyramid Network::tracker_levels(const Tensor& grid) const {
  const Scopes::Tracker& head = tracker();
  return head.narrowed(neck(head.neck, config_.tracker->neck, grid));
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
  const Pyramid levels = tracker_levels(encode(input("pixel_values", DType::f32, pixels)));
  return interactive_graph(tracker(), levels, inputs, multimask);
}

}  // namespace warploom::sam3
