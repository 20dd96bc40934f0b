#include <fmt/core.h>

#include "models/sam3/config.h"

namespace warploom::sam3 {
namespace {

using Shapes = std::map<std::string, Shape>;
using Names = std::initializer_list<const char*>;

/// Lists weights under a scope.
class Scope {
 public:
  Scope(Shapes& shapes, std::string prefix) : shapes_(shapes), prefix_(std::move(prefix)) {}

  template <typename Name>
  Scope operator/(const Name& name) const {
    return {shapes_, fmt::format("{}{}.", prefix_, name)};
  }

  void add(const std::string& name, Shape shape) const {
    shapes_[prefix_ + name] = std::move(shape);
  }

  void affine(const std::string& name, Shape weight) const {
    add(name + ".bias", {weight.front()});
    add(name + ".weight", std::move(weight));
  }

  void doubling(const std::string& name, std::int64_t in, std::int64_t out) const {
    add(name + ".bias", {out});
    add(name + ".weight", {in, out, 2, 2});
  }

  void norms(Names names, std::int64_t width) const {
    for (const char* name : names) affine(name, {width});
  }

  void attention(const std::string& name, std::int64_t width, std::int64_t inner,
                 const char* out = ".o_proj") const {
    for (const char* part : {".q_proj", ".k_proj", ".v_proj"}) affine(name + part, {inner, width});
    affine(name + out, {width, inner});
  }

  void layers(const Stack& c, Names attentions, Names norm_names,
              const char* out = ".o_proj") const {
    for (std::int64_t index = 0; index < c.layers; ++index) {
      const Scope layer = *this / "layers" / index;
      for (const char* name : attentions) layer.attention(name, c.width, c.width, out);
      layer.norms(norm_names, c.width);
      layer.affine("mlp.fc1", {c.mlp_width, c.width});
      layer.affine("mlp.fc2", {c.width, c.mlp_width});
    }
  }

  /// The detector's perceptrons, by the widths between their layers.
  void numbered(const std::string& name, const Shape& widths) const {
    for (std::size_t i = 1; i < widths.size(); ++i) {
      affine(fmt::format("{}.layer{}", name, i), {widths[i], widths[i - 1]});
    }
  }

  /// The tracker's.
  void in_and_out(std::int64_t in, std::int64_t hidden, std::int64_t out,
                  std::int64_t depth) const {
    affine("proj_in", {hidden, in});
    for (std::int64_t i = 0; i + 2 < depth; ++i)
      affine(fmt::format("layers.{}", i), {hidden, hidden});
    affine("proj_out", {out, hidden});
  }

 private:
  Shapes& shapes_;
  std::string prefix_;
};

void add_trunk(const Scope& s, const TrunkConfig& c) {
  s.add("embeddings.patch_embeddings.projection.weight", {c.width, c.channels, c.patch, c.patch});
  s.add("embeddings.position_embeddings", {1, c.table_size * c.table_size, c.width});
  s.affine("layer_norm", {c.width});
  s.layers(c, {"attention"}, {"layer_norm1", "layer_norm2"});
}

void add_neck(const Scope& s, const NeckConfig& c, std::int64_t in) {
  for (std::size_t index = 0; index < c.scales.size(); ++index) {
    const Scope level = s / "fpn_layers" / index;
    if (c.scales[index] >= 2) level.doubling("scale_layers.0", in, in / 2);
    if (c.scales[index] == 4) level.doubling("scale_layers.2", in / 2, in / 4);
    level.affine("proj1", {c.width, in / c.scales[index], 1, 1});
    level.affine("proj2", {c.width, c.width, 3, 3});
  }
}

void add_text(const Scope& s, const TextConfig& c) {
  s.add("embeddings.token_embedding.weight", {c.vocabulary, c.width});
  s.add("embeddings.position_embedding.weight", {c.positions, c.width});
  (s / "encoder").layers(c, {"self_attn"}, {"layer_norm1", "layer_norm2"}, ".out_proj");
  s.affine("final_layer_norm", {c.width});
}

void add_fusion_layers(const Scope& s, const Stack& c) {
  s.layers(c, {"self_attn", "cross_attn"}, {"layer_norm1", "layer_norm2", "layer_norm3"});
}

void add_geometry(const Scope& s, const Stack& c, std::int64_t roi_size) {
  s.add("label_embed.weight", {2, c.width});
  s.add("cls_embed.weight", {1, c.width});
  s.affine("boxes_direct_project", {c.width, 4});
  s.affine("boxes_pool_project", {c.width, c.width, roi_size, roi_size});
  s.affine("boxes_pos_enc_project", {c.width, c.width + 2});
  s.affine("final_proj", {c.width, c.width});
  s.norms({"vision_layer_norm", "prompt_layer_norm", "output_layer_norm"}, c.width);
  add_fusion_layers(s, c);
}

void add_decoder(const Scope& s, const Stack& c, std::int64_t queries) {
  const std::int64_t d = c.width;
  s.layers(c, {"self_attn", "text_cross_attn", "vision_cross_attn"},
           {"self_attn_layer_norm", "text_cross_attn_layer_norm", "vision_cross_attn_layer_norm",
            "mlp_layer_norm"});
  s.norms({"output_layer_norm", "presence_layer_norm"}, d);
  s.add("query_embed.weight", {queries, d});
  s.add("reference_points.weight", {queries, 4});
  s.add("presence_token.weight", {1, d});
  s.numbered("box_head", {d, d, d, 4});
  s.numbered("presence_head", {d, d, d, 1});
  s.numbered("ref_point_head", {2 * d, d, d});
  s.numbered("box_rpb_embed_x", {2, d, c.heads});
  s.numbered("box_rpb_embed_y", {2, d, c.heads});
}

void add_scoring(const Scope& s, const Stack& c) {
  s.numbered("text_mlp", {c.width, c.mlp_width, c.width});
  s.affine("text_mlp_out_norm", {c.width});
  s.affine("text_proj", {c.width, c.width});
  s.affine("query_proj", {c.width, c.width});
}

void add_mask_head(const Scope& s, const NeckConfig& c) {
  const std::int64_t d = c.width;
  for (std::size_t i = 0; i + 1 < c.scales.size(); ++i) {
    s.affine(fmt::format("pixel_decoder.conv_layers.{}", i), {d, d, 3, 3});
    s.affine(fmt::format("pixel_decoder.norms.{}", i), {d});
  }
  for (int i = 0; i < 3; ++i) s.affine(fmt::format("mask_embedder.layers.{}", i), {d, d});
  s.affine("instance_projection", {d, d, 1, 1});
  s.attention("prompt_cross_attn", d, d);
  s.affine("prompt_cross_attn_norm", {d});
}

void add_prompt_encoder(const Scope& s, const InteractiveConfig& c) {
  const std::int64_t narrow = c.mask_channels / 4;
  s.add("shared_embedding.positional_embedding", {2, c.width / 2});
  s.add("point_embed.weight", {c.labels, c.width});
  s.add("not_a_point_embed.weight", {1, c.width});
  s.add("no_mask_embed.weight", {1, c.width});
  s.affine("mask_embed.conv1", {narrow, 1, 2, 2});
  s.affine("mask_embed.layer_norm1", {narrow});
  s.affine("mask_embed.conv2", {c.mask_channels, narrow, 2, 2});
  s.affine("mask_embed.layer_norm2", {c.mask_channels});
  s.affine("mask_embed.conv3", {c.width, c.mask_channels, 1, 1});
}

void add_two_way(const Scope& s, const InteractiveConfig& c) {
  for (std::int64_t index = 0; index < c.layers; ++index) {
    const Scope layer = s / "layers" / index;
    layer.attention("self_attn", c.width, c.width);
    layer.attention("cross_attn_token_to_image", c.width, c.cross_width);
    layer.attention("cross_attn_image_to_token", c.width, c.cross_width);
    layer.norms({"layer_norm1", "layer_norm2", "layer_norm3", "layer_norm4"}, c.width);
    // The reference makes this as deep as the stack.
    (layer / "mlp").in_and_out(c.width, c.mlp_width, c.width, c.layers);
  }
  s.attention("final_attn_token_to_image", c.width, c.cross_width);
  s.affine("layer_norm_final_attn", {c.width});
}

void add_mask_decoder(const Scope& s, const InteractiveConfig& c) {
  const std::int64_t d = c.width, masks = c.candidates + 1;
  s.add("obj_score_token.weight", {1, d});
  s.add("iou_token.weight", {1, d});
  s.add("mask_tokens.weight", {masks, d});
  add_two_way(s / "transformer", c);
  s.affine("conv_s0", {d / 8, d, 1, 1});
  s.affine("conv_s1", {d / 4, d, 1, 1});
  s.doubling("upscale_conv1", d, d / 4);
  s.affine("upscale_layer_norm", {d / 4});
  s.doubling("upscale_conv2", d / 4, d / 8);
  for (std::int64_t i = 0; i < masks; ++i)
    (s / "output_hypernetworks_mlps" / i).in_and_out(d, d, d / 8, 3);
  (s / "iou_prediction_head").in_and_out(d, c.score_width, masks, c.score_depth);
  (s / "pred_obj_score_head").in_and_out(d, d, 1, 3);
}

}  // namespace

Shapes ModelConfig::weight_shapes() const {
  Shapes shapes;
  const Scope detector(shapes, "detector_model.");
  add_trunk(detector / "vision_encoder.backbone", trunk);
  add_neck(detector / "vision_encoder.neck", neck, trunk.width);
  add_text(detector / "text_encoder.text_model", text);
  detector.affine("text_projection", {encoder.width, text.width});
  add_geometry(detector / "geometry_encoder", geometry, roi_size);
  add_fusion_layers(detector / "detr_encoder", encoder);
  add_decoder(detector / "detr_decoder", decoder, queries);
  add_scoring(detector / "dot_product_scoring", decoder);
  add_mask_head(detector / "mask_decoder", neck);
  if (!interactive) return shapes;

  const Scope tracker(shapes, "tracker_model.");
  add_neck({shapes, "tracker_neck."}, interactive->neck, trunk.width);
  tracker.add("no_memory_embedding", {1, 1, interactive->width});
  tracker.add("shared_image_embedding.positional_embedding", {2, interactive->width / 2});
  add_prompt_encoder(tracker / "prompt_encoder", *interactive);
  add_mask_decoder(tracker / "mask_decoder", *interactive);
  return shapes;
}

}  // namespace warploom::sam3
