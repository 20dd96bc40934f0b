#include "models/sam3/detector.h"

#include <cmath>

namespace warploom::sam3 {
namespace {

/// For each cell of the image, flags for its row and then for its column: [cells, rows + columns].
Tensor row_and_column(const ImageTokens& image) {
  const Tensor x_y = places(image.rows, image.columns);
  const Tensor row = equal(pick(x_y, 1, 1), counting(image.rows));
  const Tensor column = equal(pick(x_y, 1, 0), counting(image.columns));
  return concat({cast(row, DType::f32), cast(column, DType::f32)}, 1);
}

/// Attention whose score for a cell is raised by a term for its row and one for its column. `bias`
/// is [batch, heads, tokens, rows + columns]. As further features of the queries, against flags in
/// the keys, the terms add up inside the dot product, and no bias for every pair is ever stored.
Tensor attend_to_image(const MultiHeadAttention& a, const Tensor& x, const ImageTokens& image,
                       const Tensor& bias) {
  const Tensor q = split_heads(a.q(x), a.heads);
  const Tensor k = split_heads(a.k(image.tokens + image.positions), a.heads);
  const double scale = 1 / std::sqrt(static_cast<double>(q.size(3)));
  const Tensor flags =
      expand(row_and_column(image), {k.dim(0), k.size(1), k.size(2), bias.size(3)});
  return a.out(merge_heads(attention(concat({q, bias / scale}, -1), concat({k, flags}, -1),
                                     split_heads(a.v(image.tokens), a.heads), {.scale = scale})));
}

struct DecoderLayer {
  DecoderLayer(const Weights& w, const Stack& c)
      : self(attention_in(w / "self_attn", c)),
        to_prompt(attention_in(w / "text_cross_attn", c)),
        to_image(attention_in(w / "vision_cross_attn", c)),
        self_norm(usual_norm(w / "self_attn_layer_norm", c.width)),
        prompt_norm(usual_norm(w / "text_cross_attn_layer_norm", c.width)),
        image_norm(usual_norm(w / "vision_cross_attn_layer_norm", c.width)),
        mlp_norm(usual_norm(w / "mlp_layer_norm", c.width)),
        mlp(w / "mlp", c.width, c.mlp_width, c.activation) {}

  Tensor operator()(Tensor x, const Tensor& positions, const Prompt& prompt,
                    const ImageTokens& image, const Tensor& bias) const {
    const Tensor placed = x + positions;
    x = self_norm(x + self(placed, placed, x));
    x = prompt_norm(
        x + to_prompt(x + positions, prompt.tokens, prompt.tokens, {.key_mask = prompt.mask}));
    x = image_norm(x + attend_to_image(to_image, x + positions, image, bias));
    return mlp_norm(x + mlp(x));
  }

  MultiHeadAttention self, to_prompt, to_image;
  LayerNorm self_norm, prompt_norm, image_norm, mlp_norm;
  Mlp mlp;
};

/// The presence token comes before the queries, and has no box.
Tensor after_presence(const Tensor& x) { return pad(x, 1, 1, 0); }

Tensor box_positions(const Weights& w, const Tensor& boxes, std::int64_t width) {
  const Tensor y_x_w_h = concat({flip(slice(boxes, -1, 0, 2), -1), slice(boxes, -1, 2, 4)}, -1);
  return after_presence(
      Perceptron(w / "ref_point_head", {2 * width, width, width})(sine_code(y_x_w_h, width / 2)));
}

/// From each cell's distance to the two edges of a box on one axis: [batch, heads, tokens, cells].
Tensor edge_bias(const Weights& w, const Stack& c, const Tensor& edges, std::int64_t cells) {
  const Tensor d =
      unsqueeze(counting(cells) / static_cast<double>(cells), -1) - unsqueeze(edges, 2);
  const Tensor size = log(8 * abs(d) + 1) / std::log(8.0);
  return transpose(after_presence(Perceptron(w, {2, c.width, c.heads})(where(d < 0, -size, size))),
                   {0, 3, 1, 2});
}

Tensor box_bias(const Weights& w, const Stack& c, const Tensor& boxes, const ImageTokens& image) {
  const Tensor corners = corners_of(boxes);
  const Tensor x = edge_bias(w / "box_rpb_embed_x", c, slice(corners, -1, 0, 4, 2), image.columns);
  const Tensor y = edge_bias(w / "box_rpb_embed_y", c, slice(corners, -1, 1, 4, 2), image.rows);
  return concat({y, x}, -1);
}

Tensor logit(const Tensor& p) { return log(maximum(p, 1e-3) / maximum(1 - p, 1e-3)); }

struct Decoded {
  Tensor queries, boxes, presence;
};

/// Each layer looks around the boxes that the last one gave, and moves them.
Decoded decode(const Weights& w, const Stack& c, std::int64_t count, const ImageTokens& image,
               const Prompt& prompt) {
  const std::int64_t d = c.width;
  const auto for_each_row = [&](const Tensor& x) {
    return repeat_rows(unsqueeze(x, 0), prompt.tokens.dim(0));
  };
  Tensor x = for_each_row(concat(
      {w.tensor("presence_token.weight", {1, d}), w.tensor("query_embed.weight", {count, d})}, 0));
  Tensor boxes = for_each_row(sigmoid(w.tensor("reference_points.weight", {count, 4})));
  Tensor queries;
  for (std::int64_t i = 0; i < c.layers; ++i) {
    const DecoderLayer layer(w / "layers" / i, c);
    x = layer(x, box_positions(w, boxes, c.width), prompt, image, box_bias(w, c, boxes, image));
    queries = usual_norm(w / "output_layer_norm", d)(slice(x, 1, 1, x.size(1)));
    boxes = sigmoid(logit(boxes) + Perceptron(w / "box_head", {d, d, d, 4})(queries));
  }
  const Tensor presence = usual_norm(w / "presence_layer_norm", d)(pick(x, 1, 0));
  return {
      queries, boxes,
      reshape(clamp(Perceptron(w / "presence_head", {d, d, d, 1})(presence), -10, 10), {-1, 1})};
}

Tensor match_logits(const Weights& w, const Stack& c, const Tensor& queries, const Prompt& prompt) {
  const std::int64_t d = c.width;
  const Perceptron mlp(w / "text_mlp", {d, c.mlp_width, d});
  const Tensor tokens = usual_norm(w / "text_mlp_out_norm", d)(prompt.tokens + mlp(prompt.tokens));
  const Tensor counts = unsqueeze(cast(prompt.mask, DType::f32), -1);
  const Tensor wanted = sum(tokens * counts, {1}, true) / maximum(sum(counts, {1}, true), 1);
  const Tensor dots =
      sum(Linear(w / "query_proj", d, d)(queries) * Linear(w / "text_proj", d, d)(wanted), {-1});
  return clamp(dots / std::sqrt(static_cast<double>(queries.size(-1))), -12, 12);
}

/// The reference projects every pixel and then takes dots with the queries. Projecting the queries
/// instead gives the same logits; the last element is what the projection's bias adds.
Tensor mask_filters(const Weights& w, const Tensor& queries) {
  const std::int64_t d = queries.size(-1);
  const Conv project(w / "instance_projection", d, d, {1, 1});
  const Tensor embedded = Perceptron(w / "mask_embedder", {d, d, d, d}, "layers.", 0)(queries);
  return concat({matmul(embedded, reshape(project.weight, {d, -1})),
                 sum(embedded * project.bias, {-1}, true)},
                -1);
}

Tensor mask_memory(const Weights& w, std::int64_t heads, const ImageTokens& image,
                   const Prompt& prompt) {
  const std::int64_t d = image.tokens.size(-1);
  const MultiHeadAttention attend(w / "prompt_cross_attn", heads, d, {});
  const Tensor h = usual_norm(w / "prompt_cross_attn_norm", d)(image.tokens);
  const Tensor x =
      image.tokens + attend(h, prompt.tokens, prompt.tokens, {.key_mask = prompt.mask});
  return grid_to_map(reshape(x, {x.dim(0), image.rows, image.columns, -1}));
}

}  // namespace

Detections detect(const Weights& w, const ModelConfig& c, const ImageTokens& image,
                  const Prompt& prompt) {
  const ImageTokens memory = encode_image(w / "detr_encoder", c.encoder, image, prompt);
  const auto [queries, boxes, presence] =
      decode(w / "detr_decoder", c.decoder, c.queries, memory, prompt);
  return {.boxes = corners_of(boxes),
          .logits = match_logits(w / "dot_product_scoring", c.decoder, queries, prompt),
          .presence = presence,
          .filters = mask_filters(w / "mask_decoder", queries),
          .memory = mask_memory(w / "mask_decoder", c.mask_heads, memory, prompt)};
}

Tensor decode_pixels(const Weights& w, const Pyramid& levels) {
  const Weights stages = w / "mask_decoder.pixel_decoder";
  Tensor x = levels.back();
  const std::int64_t d = x.size(1);
  for (std::int64_t i = 0; i + 1 < std::ssize(levels); ++i) {
    const Tensor& finer = levels[levels.size() - 2 - i];
    x = upsample_nearest(x, finer.size(2) / x.size(2)) + finer;
    x = Conv(stages / "conv_layers" / i, d, d, {3, 3}, {.padding = {1, 1}})(x);
    x = relu(GroupNorm(stages / "norms" / i, 8, d, 1e-5)(x));
  }
  return x;
}

Tensor mask_logits(const Tensor& filters, const Tensor& pixels) {
  const std::int64_t channels = pixels.size(1);
  const Tensor dots =
      matmul(slice(filters, -1, 0, channels), swap_axes(grid_to_tokens(map_to_grid(pixels)), 1, 2));
  return reshape(dots + pick(filters, -1, channels),
                 {pixels.dim(0), filters.dim(1), pixels.size(2), pixels.size(3)});
}

}  // namespace warploom::sam3
