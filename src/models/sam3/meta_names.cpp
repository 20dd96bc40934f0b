#include "models/sam3/meta_names.h"

#include "base/fail.h"
#include "formats/file_source.h"
#include "formats/weight_rows.h"
#include "ir/array_part.h"
#include "models/common/loading.h"

namespace warploom::sam3 {
namespace {

using formats::StoredWeight;
using Renames = std::vector<std::pair<std::string_view, std::string_view>>;

constexpr const char* landmark = "detector.backbone.vision_backbone.trunk.ln_pre.weight";

/// A module of Meta's, its place in transformers, and the changes to the names inside it, in order.
struct Module {
  std::string_view from, to;
  Renames renames;
};

const std::vector<Module>& modules() {
  static const Renames neck{{".dconv_2x2.", ".scale_layers.0."},
                            {".dconv_2x2_0.", ".scale_layers.0."},
                            {".dconv_2x2_1.", ".scale_layers.2."},
                            {".conv_1x1.", ".proj1."},
                            {".conv_3x3.", ".proj2."}};
  static const Renames numbered{
      {".layers.0.", ".layer1."}, {".layers.1.", ".layer2."}, {".layers.2.", ".layer3."}};
  static const Renames in_and_out{
      {".layers.0.", ".proj_in."}, {".layers.1.", ".layers.0."}, {".layers.2.", ".proj_out."}};
  static const Renames fusion{{".cross_attn_image.", ".cross_attn."},
                              {".out_proj.", ".o_proj."},
                              {".linear", ".mlp.fc"},
                              {".norm", ".layer_norm"}};
  // The first that matches applies.
  static const std::vector<Module> table{
      {"detector.backbone.vision_backbone.trunk",
       "detector_model.vision_encoder.backbone",
       {{".pos_embed", ".embeddings.position_embeddings"},
        {".patch_embed.proj.", ".embeddings.patch_embeddings.projection."},
        {".ln_pre.", ".layer_norm."},
        {".blocks.", ".layers."},
        {".norm", ".layer_norm"},
        {".attn.qkv.", ".attention.in_proj_"},
        {".attn.proj.", ".attention.o_proj."}}},
      {"detector.backbone.vision_backbone.convs", "detector_model.vision_encoder.neck.fpn_layers",
       neck},
      {"detector.backbone.vision_backbone.sam2_convs", "tracker_neck.fpn_layers", neck},
      {"detector.backbone.language_backbone.encoder",
       "detector_model.text_encoder.text_model",
       {{".token_embedding.", ".embeddings.token_embedding."},
        {".positional_embedding", ".embeddings.position_embedding.weight"},
        {".ln_final.", ".final_layer_norm."},
        {".transformer.resblocks.", ".encoder.layers."},
        {".attn.", ".self_attn."},
        {".ln_", ".layer_norm"},
        {".c_fc.", ".fc1."},
        {".c_proj.", ".fc2."}}},
      {"detector.backbone.language_backbone.resizer", "detector_model.text_projection"},
      {"detector.geometry_encoder.encode", "detector_model.geometry_encoder.layers", fusion},
      {"detector.geometry_encoder",
       "detector_model.geometry_encoder",
       {{".img_pre_norm.", ".vision_layer_norm."},
        {".norm.", ".prompt_layer_norm."},
        {".encode_norm.", ".output_layer_norm."}}},
      {"detector.transformer.encoder", "detector_model.detr_encoder", fusion},
      {"detector.transformer.decoder.layers",
       "detector_model.detr_decoder.layers",
       {{".cross_attn.", ".vision_cross_attn."},
        {".ca_text.", ".text_cross_attn."},
        {".out_proj.", ".o_proj."},
        {".linear", ".mlp.fc"},
        {".norm1.", ".vision_cross_attn_layer_norm."},
        {".norm2.", ".self_attn_layer_norm."},
        {".norm3.", ".mlp_layer_norm."},
        {".catext_norm.", ".text_cross_attn_layer_norm."}}},
      {"detector.transformer.decoder.norm", "detector_model.detr_decoder.output_layer_norm"},
      {"detector.transformer.decoder.presence_token_out_norm",
       "detector_model.detr_decoder.presence_layer_norm"},
      {"detector.transformer.decoder.presence_token_head",
       "detector_model.detr_decoder.presence_head", numbered},
      {"detector.transformer.decoder.bbox_embed", "detector_model.detr_decoder.box_head", numbered},
      {"detector.transformer.decoder.boxRPB_embed_x", "detector_model.detr_decoder.box_rpb_embed_x",
       numbered},
      {"detector.transformer.decoder.boxRPB_embed_y", "detector_model.detr_decoder.box_rpb_embed_y",
       numbered},
      {"detector.transformer.decoder", "detector_model.detr_decoder", numbered},
      {"detector.dot_prod_scoring",
       "detector_model.dot_product_scoring",
       {{".prompt_mlp.layers.0.", ".text_mlp.layer1."},
        {".prompt_mlp.layers.1.", ".text_mlp.layer2."},
        {".prompt_mlp.out_norm.", ".text_mlp_out_norm."},
        {".prompt_proj.", ".text_proj."},
        {".hs_proj.", ".query_proj."}}},
      {"detector.segmentation_head",
       "detector_model.mask_decoder",
       {{".mask_predictor.mask_embed.", ".mask_embedder."},
        {".instance_seg_head.", ".instance_projection."},
        {".cross_attend_prompt.", ".prompt_cross_attn."},
        {".cross_attn_norm.", ".prompt_cross_attn_norm."},
        {".out_proj.", ".o_proj."}}},
      {"tracker.no_mem_embed", "tracker_model.no_memory_embedding"},
      {"tracker.sam_prompt_encoder",
       "tracker_model.prompt_encoder",
       {{".pe_layer.positional_encoding_gaussian_matrix", ".shared_embedding.positional_embedding"},
        {".mask_downscaling.0.", ".mask_embed.conv1."},
        {".mask_downscaling.1.", ".mask_embed.layer_norm1."},
        {".mask_downscaling.3.", ".mask_embed.conv2."},
        {".mask_downscaling.4.", ".mask_embed.layer_norm2."},
        {".mask_downscaling.6.", ".mask_embed.conv3."}}},
      {"tracker.sam_mask_decoder.transformer",
       "tracker_model.mask_decoder.transformer",
       {{".norm", ".layer_norm"},
        {".out_proj.", ".o_proj."},
        {".lin1.", ".proj_in."},
        {".lin2.", ".proj_out."}}},
      {"tracker.sam_mask_decoder.output_upscaling",
       "tracker_model.mask_decoder",
       {{".0.", ".upscale_conv1."}, {".1.", ".upscale_layer_norm."}, {".3.", ".upscale_conv2."}}},
      {"tracker.sam_mask_decoder", "tracker_model.mask_decoder", in_and_out},
  };
  return table;
}

/// Empty for a weight that is not needed.
std::string renamed(const std::string& name) {
  for (const Module& module : modules()) {
    if (!(name + ".").starts_with(std::string(module.from) + ".")) continue;
    std::string rest = name.substr(module.from.size());
    for (const auto& [from, to] : module.renames) {
      if (const std::size_t at = rest.find(from); at != rest.npos)
        rest.replace(at, from.size(), to);
    }
    return std::string(module.to) + rest;
  }
  return {};
}

/// The table of positions starts with a row for a class token, which the trunk does not have.
StoredWeight without_class_row(const StoredWeight& table) {
  TensorType type = table.type();
  if (type.shape.size() != 3 || type.shape[0] != 1 || type.shape[1] < 2) return table;
  --type.shape[1];
  const std::size_t row = table.type().bytes() - type.bytes();
  return {.deferred = std::make_shared<formats::DeferredArray>(
              type, [=] { return ir::array_part(table.values(), type, row); })};
}

}  // namespace

bool has_meta_names(const Weights& weights) { return scope_holding(weights, landmark).has_value(); }

Weights from_meta_names(const Weights& weights) {
  const Weights top = scope_holding(weights, landmark).value();
  const auto store = std::make_shared<formats::WeightStore>();
  store->origin = weights.store().origin;
  std::vector<StoredWeight> points;
  for (const std::string& old_name : top.names()) {
    const StoredWeight& weight = top.store().weights.at((top / old_name).scope());
    const std::string name = renamed(old_name);
    constexpr std::string_view fused = "in_proj_";
    if (const std::size_t at = name.find(fused); at != name.npos) {
      const std::vector<StoredWeight> parts = formats::split_rows(weight, 3, old_name);
      for (std::size_t i = 0; i < parts.size(); ++i) {
        store->weights[fmt::format("{}{}_proj.{}", name.substr(0, at), "qkv"[i],
                                   name.substr(at + fused.size()))] = parts[i];
      }
    } else if (name.find(".point_embeddings.") != name.npos) {
      points.push_back(weight);
    } else if (!name.empty()) {
      store->weights[name] =
          name.ends_with(".position_embeddings") ? without_class_row(weight) : weight;
    }
  }
  if (!points.empty()) {
    store->weights["tracker_model.prompt_encoder.point_embed.weight"] = formats::stack_rows(points);
  }
  return Weights(store);
}

bool is_metas_file(const Checkpoint& checkpoint) {
  return formats::is_weights_file(checkpoint.name()) && !checkpoint.optional_file("config.json") &&
         has_meta_names(checkpoint.weights());
}

Config usual_config() {
  return Config::parse(R"({"model_type": "sam3_video"})", "SAM 3's usual config");
}

}  // namespace warploom::sam3
