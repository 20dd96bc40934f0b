#include "models/sam3/encoders.h"

#include "models/sam3/resampling.h"

namespace warploom::sam3 {
namespace {

struct TextLayer {
  TextLayer(const Weights& w, const Stack& c)
      : norm1(w / "layer_norm1", c.width, c.epsilon),
        norm2(w / "layer_norm2", c.width, c.epsilon),
        attend(w / "self_attn", c.heads, c.width, {.out_name = "out_proj"}),
        mlp(w / "mlp", c.width, c.mlp_width, c.activation) {}

  Tensor operator()(Tensor x, const Tensor& mask) const {
    const Tensor h = norm1(x);
    x = x + attend(h, h, h, {.mask = Mask::causal, .key_mask = mask});
    return x + mlp(norm2(x));
  }

  LayerNorm norm1, norm2;
  MultiHeadAttention attend;
  Mlp mlp;
};

/// Lets a prompt look at the image, or the image at a prompt.
struct FusionLayer {
  FusionLayer(const Weights& w, const Stack& c)
      : norm1(usual_norm(w / "layer_norm1", c.width)),
        norm2(usual_norm(w / "layer_norm2", c.width)),
        norm3(usual_norm(w / "layer_norm3", c.width)),
        self(attention_in(w / "self_attn", c)),
        cross(attention_in(w / "cross_attn", c)),
        mlp(w / "mlp", c.width, c.mlp_width, c.activation) {}

  Tensor operator()(const Prompt& prompt, const ImageTokens& image) const {
    const Tensor h = norm1(prompt.tokens);
    Tensor x = prompt.tokens + self(h, h, h, {.key_mask = prompt.mask});
    x = x + cross(norm2(x), image.tokens + image.positions, image.tokens);
    return x + mlp(norm3(x));
  }

  Tensor operator()(const ImageTokens& image, const Prompt& prompt) const {
    const Tensor h = norm1(image.tokens), placed = h + image.positions;
    Tensor x = image.tokens + self(placed, placed, h);
    x = x + cross(norm2(x), prompt.tokens, prompt.tokens, {.key_mask = prompt.mask});
    return x + mlp(norm3(x));
  }

  LayerNorm norm1, norm2, norm3;
  MultiHeadAttention self, cross;
  Mlp mlp;
};

/// What a box holds, where it is, and the same again as a sine code.
Tensor embed_boxes(const Weights& w, const ModelConfig& c, const ImageTokens& image,
                   const Tensor& boxes) {
  const std::int64_t d = c.geometry.width;
  const Tensor grid = reshape(usual_norm(w / "vision_layer_norm", d)(image.tokens),
                              {boxes.dim(0), image.rows, image.columns, -1});
  const Tensor contents = Conv(w / "boxes_pool_project", d, d, {c.roi_size, c.roi_size})(
      roi_align(grid, corners_of(boxes), c.roi_size));
  const Tensor y_x = flip(slice(boxes, -1, 0, 2), -1),
               height_width = flip(slice(boxes, -1, 2, 4), -1);
  const Tensor code = concat({sine_code(y_x, d / 2), height_width}, -1);
  return reshape(contents, {boxes.dim(0), boxes.dim(1), -1}) +
         Linear(w / "boxes_direct_project", 4, d)(boxes) +
         Linear(w / "boxes_pos_enc_project", d + 2, d)(code);
}

}  // namespace

Prompt joined(const Prompt& first, const Prompt& second) {
  return {concat({first.tokens, second.tokens}, 1), concat({first.mask, second.mask}, 1)};
}

ImageTokens::ImageTokens(const Tensor& map)
    : tokens(grid_to_tokens(map_to_grid(map))),
      positions(sine_positions(map.size(2), map.size(3), map.size(1))),
      rows(map.size(2)),
      columns(map.size(3)) {}

Prompt encode_text(const Scopes& scopes, const ModelConfig& model, const Tensor& ids,
                   const Tensor& mask) {
  const TextConfig& c = model.text;
  const Weights& w = scopes.text;
  Tensor x = Embedding(w / "embeddings.token_embedding", c.vocabulary, c.width)(ids) +
             slice(w.tensor("embeddings.position_embedding.weight", {c.positions, c.width}), 0, 0,
                   ids.size(1));
  for (std::int64_t i = 0; i < c.layers; ++i) x = TextLayer(w / "encoder.layers" / i, c)(x, mask);
  x = LayerNorm(w / "final_layer_norm", c.width, c.epsilon)(x);
  return {Linear(scopes.detector / "text_projection", c.width, model.encoder.width)(x), mask};
}

Prompt encode_examples(const Weights& w, const ModelConfig& c, const ImageTokens& image,
                       const Tensor& boxes, const Tensor& labels) {
  const Dim& batch = boxes.dim(0);
  const std::int64_t d = c.geometry.width;
  const Tensor given = not_equal(labels, padding_label);
  const Tensor kinds = Embedding(w / "label_embed", 2, d)(where(given, labels, 0));
  const Prompt summary{repeat_rows(unsqueeze(w.tensor("cls_embed.weight", {1, d}), 0), batch),
                       full({batch, 1}, 1, DType::boolean)};
  Prompt prompt = joined({kinds + embed_boxes(w, c, image, boxes), given}, summary);
  prompt.tokens =
      usual_norm(w / "prompt_layer_norm", d)(Linear(w / "final_proj", d, d)(prompt.tokens));
  for (std::int64_t i = 0; i < c.geometry.layers; ++i) {
    prompt.tokens = FusionLayer(w / "layers" / i, c.geometry)(prompt, image);
  }
  return {usual_norm(w / "output_layer_norm", d)(prompt.tokens), prompt.mask};
}

ImageTokens encode_image(const Weights& w, const Stack& c, ImageTokens image,
                         const Prompt& prompt) {
  for (std::int64_t i = 0; i < c.layers; ++i)
    image.tokens = FusionLayer(w / "layers" / i, c)(image, prompt);
  return image;
}

}  // namespace warploom::sam3
