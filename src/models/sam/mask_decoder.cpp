#include "models/sam/mask_decoder.h"

#include <numbers>

namespace warploom::sam {
namespace {

using namespace std::string_literals;

/// Random Fourier features of places [..., 2] from 0 to 1. A matmul would round them to 16 bits.
Tensor fourier_code(const Weights& w, std::int64_t width, const Tensor& x_y) {
  const Tensor rates = w.tensor("positional_embedding", {2, width / 2}), at = 2 * x_y - 1;
  const Tensor turns = pick(at, -1, 0) * pick(rates, 0, 0) + pick(at, -1, 1) * pick(rates, 0, 1);
  const Tensor angles = 2 * std::numbers::pi * turns;
  return concat({sin(angles), cos(angles)}, -1);
}

Tensor embed_points(const Head& head, const Clicks& clicks) {
  const HeadConfig& c = head.config;
  const Weights w = head.body / "prompt_encoder";
  const Tensor place = fourier_code(head.point_code, c.width,
                                    (clicks.points + 0.5) / static_cast<double>(c.image_size));
  const Tensor point =
      place + Embedding(w / "point_embed", c.labels, c.width)(maximum(clicks.labels, 0));
  const Tensor label = unsqueeze(clicks.labels, -1);
  return where(
      label >= 0, point,
      where(equal(label, not_a_point), w.tensor("not_a_point_embed.weight", {1, c.width}), 0));
}

Tensor embed_mask(const Weights& w, const HeadConfig& c, Tensor x) {
  if (!x) return reshape(w.tensor("no_mask_embed.weight", {1, c.width}), {1, -1, 1, 1});
  for (const auto& [i, out] : {std::pair("1"s, c.mask_channels / 4), {"2", c.mask_channels}}) {
    x = Conv(w / ("mask_embed.conv" + i), x.size(1), out, {2, 2}, {.stride = {2, 2}})(x);
    x = c.activation(
        norm_channels(LayerNorm(w / ("mask_embed.layer_norm" + i), out, c.mask_epsilon), x));
  }
  return Conv(w / "mask_embed.conv3", c.mask_channels, c.width, {1, 1})(x);
}

/// One side of the two-way transformer.
struct Stream {
  Tensor placed() const { return x + positions; }

  Tensor x, positions, counts;
};

struct TwoWayLayer {
  // The reference makes the MLP as deep as the stack.
  TwoWayLayer(const Weights& w, const HeadConfig& c)
      : self(attention_in(w / "self_attn", c)),
        to_image(w / "cross_attn_token_to_image", c.heads, c.width, {.inner = c.cross_width}),
        to_tokens(w / "cross_attn_image_to_token", c.heads, c.width, {.inner = c.cross_width}),
        norm1(usual_norm(w / "layer_norm1", c.width)),
        norm2(usual_norm(w / "layer_norm2", c.width)),
        norm3(usual_norm(w / "layer_norm3", c.width)),
        norm4(usual_norm(w / "layer_norm4", c.width)),
        mlp(w / "mlp", c.width, c.mlp_width, c.width, c.layers) {}

  void operator()(Stream& tokens, Stream& image, bool first) const {
    const AttentionOptions real{.key_lengths = tokens.counts};
    Tensor& x = tokens.x;
    x = norm1(first ? self(x, x, x, real) : x + self(tokens.placed(), tokens.placed(), x, real));
    x = norm2(x + to_image(tokens.placed(), image.placed(), image.x));
    x = norm3(x + mlp(x));
    image.x = norm4(image.x + to_tokens(image.placed(), tokens.placed(), x, real));
  }

  MultiHeadAttention self, to_image, to_tokens;
  LayerNorm norm1, norm2, norm3, norm4;
  Perceptron mlp;
};

void two_way(const Weights& w, const HeadConfig& c, Stream& tokens, Stream& image) {
  for (std::int64_t i = 0; i < c.layers; ++i)
    TwoWayLayer(w / "layers" / i, c)(tokens, image, i == 0);
  const MultiHeadAttention to_image(w / "final_attn_token_to_image", c.heads, c.width,
                                    {.inner = c.cross_width});
  tokens.x = usual_norm(w / "layer_norm_final_attn",
                        c.width)(tokens.x + to_image(tokens.placed(), image.placed(), image.x));
}

Tensor upscale(const Weights& w, Tensor x, const Pyramid& levels) {
  const std::int64_t d = x.size(1);
  x = doubling(w / "upscale_conv1", d, d / 4)(x) + repeat_rows(levels[1], x.dim(0));
  x = gelu(norm_channels(LayerNorm(w / "upscale_layer_norm", d / 4, 1e-6), x));
  return gelu(doubling(w / "upscale_conv2", d / 4, d / 8)(x) + repeat_rows(levels[0], x.dim(0)));
}

/// The tokens are: is there an object, the scores, and then one for each mask.
Selection read_out(const Weights& w, const HeadConfig& c, const Tensor& tokens,
                   const Tensor& pixels) {
  const Dim& rows = tokens.dim(0);
  const std::int64_t masks = c.candidates + 1, d = c.width;
  const auto head = [&](const Weights& scope, std::int64_t token, std::int64_t out) {
    return Perceptron(scope, d, d, out, 3)(pick(tokens, 1, token));
  };
  const Perceptron score(w / "iou_prediction_head", d, c.score_width, masks, c.score_depth);
  std::vector<Tensor> filters(masks);
  for (std::int64_t i = 0; i < masks; ++i)
    filters[i] = head(w / "output_hypernetworks_mlps" / i, 2 + i, d / 8);
  const Tensor logits =
      matmul(concat(filters, 1), swap_axes(grid_to_tokens(map_to_grid(pixels)), 1, 2));
  return {reshape(logits, {rows, masks, pixels.size(2), pixels.size(3)}),
          reshape(sigmoid(score(pick(tokens, 1, 1))), {rows, masks}),
          reshape(head(w / "pred_obj_score_head", 0, 1), {rows, 1}),
          slice(tokens, 1, 2, 2 + masks)};
}

Selection candidates(const Selection& all) {
  const auto rest = [&](const Tensor& x) { return slice(x, 1, 1, x.size(1)); };
  return {rest(all.masks), rest(all.scores), all.object_logit, rest(all.tokens)};
}

/// `index` is [rows, 1].
Selection chosen(const Selection& all, const Tensor& index) {
  return {take_along(all.masks, reshape(index, {-1, 1, 1, 1}), 1), take_along(all.scores, index, 1),
          all.object_logit, take_along(all.tokens, unsqueeze(index, -1), 1)};
}

/// It keeps its own token, even where a candidate's mask takes its place.
Selection sole_mask(const HeadConfig& c, const Selection& all) {
  const auto area_above = [&](double level) {
    return sum(cast(pick(all.masks, 1, 0) > level, DType::f32), {2, 3});
  };
  const Tensor stable =
      area_above(c.stability_margin) >= c.min_stability * area_above(-c.stability_margin);
  Selection sole = chosen(all, where(stable, 0, argmax(candidates(all).scores, 1, true) + 1));
  sole.tokens = pick(all.tokens, 1, 0);
  return sole;
}

}  // namespace

Head::Head(const Weights& body, HeadConfig config, std::int64_t side)
    : body(body),
      point_code(body / "prompt_encoder.shared_embedding"),
      grid_code(body / "shared_image_embedding"),
      config(std::move(config)),
      side(side) {
  // Some versions of transformers tie these two, and keep only one.
  const bool has_points = point_code.contains("positional_embedding");
  if (has_points != grid_code.contains("positional_embedding"))
    point_code = grid_code = has_points ? point_code : grid_code;
}

Pyramid Head::narrowed(const Pyramid& levels) const {
  const std::int64_t d = config.width;
  return {Conv(body / "mask_decoder.conv_s0", d, d / 8, {1, 1})(levels[0]),
          Conv(body / "mask_decoder.conv_s1", d, d / 4, {1, 1})(levels[1]), levels[2]};
}

Pyramid Head::without_memory(Pyramid levels) const {
  levels[2] =
      levels[2] + reshape(body.tensor("no_memory_embedding", {1, 1, config.width}), {1, -1, 1, 1});
  return levels;
}

void Head::check_weights() const {
  const auto map = [](std::int64_t channels, std::int64_t size) {
    return full({1, channels, size, size}, 0);
  };
  const std::int64_t d = config.width;
  const Pyramid levels = without_memory(narrowed({map(d, 4), map(d, 2), map(d, 1)}));
  Clicks clicks = no_clicks(1);
  select(levels, clicks, true);
  clicks.mask = map(1, 4);
  select(levels, clicks, true);
}

Selection Head::select(const Pyramid& levels, const Clicks& clicks, bool multimask) const {
  const HeadConfig& c = config;
  const Weights w = body / "mask_decoder";
  const Dim& rows = clicks.points.dim(0);
  const std::int64_t cells = levels[2].size(2);
  const Tensor learned = concat(
      {w.tensor("obj_score_token.weight", {1, c.width}), w.tensor("iou_token.weight", {1, c.width}),
       w.tensor("mask_tokens.weight", {c.candidates + 1, c.width})},
      0);
  const Tensor start =
      concat({repeat_rows(unsqueeze(learned, 0), rows), embed_points(*this, clicks)}, 1);
  Stream tokens{start, start, clicks.counts ? clicks.counts + learned.size(0) : Tensor()};

  const Tensor map =
      repeat_rows(levels[2], rows) + embed_mask(body / "prompt_encoder", c, clicks.mask);
  Stream image{
      grid_to_tokens(map_to_grid(map)),
      fourier_code(grid_code, c.width, places(cells, cells, 0.5) / static_cast<double>(cells))};
  two_way(w / "transformer", c, tokens, image);

  const Tensor pixels = upscale(w, grid_to_map(reshape(image.x, {rows, cells, cells, -1})), levels);
  const Selection all = read_out(w, c, tokens.x, pixels);
  return multimask ? candidates(all) : sole_mask(c, all);
}

Clicks no_clicks(const Dim& rows) {
  return {full({rows, 2, 2}, 0), full({rows, 2}, not_a_point, DType::i32)};
}

Selection best_of(const Selection& candidates) {
  return chosen(candidates, argmax(candidates.scores, 1, true));
}

}  // namespace warploom::sam
