#include "models/decoder/vision/mmproj.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/fail.h"
#include "formats/adapted_weights.h"
#include "formats/json.h"
#include "formats/weight_store.h"
#include "models/common/loading.h"

namespace warploom::decoder {
namespace {

using formats::Renaming;
using nlohmann::json;

constexpr auto siglip_names = std::to_array<Renaming>({
    {"v.patch_embd", "embeddings.patch_embedding"},
    {"v.position_embd", "embeddings.position_embedding"},
    {"v.blk.#.ln1", "encoder.layers.#.layer_norm1"},
    {"v.blk.#.attn_q", "encoder.layers.#.self_attn.q_proj"},
    {"v.blk.#.attn_k", "encoder.layers.#.self_attn.k_proj"},
    {"v.blk.#.attn_v", "encoder.layers.#.self_attn.v_proj"},
    {"v.blk.#.attn_out", "encoder.layers.#.self_attn.out_proj"},
    {"v.blk.#.ln2", "encoder.layers.#.layer_norm2"},
    {"v.blk.#.ffn_up", "encoder.layers.#.mlp.fc1"},
    {"v.blk.#.ffn_down", "encoder.layers.#.mlp.fc2"},
    {"v.post_ln", "post_layernorm"},
    {"mm.model.fc", "model.connector.modality_projection.proj"},
    {"mm.soft_emb_norm", "mm_soft_emb_norm"},
    {"mm.input_projection.weight", "mm_input_projection_weight"},
});

/// Older converters gave each matrix of SigLIP's MLP the other's name.
constexpr auto swapped_names = std::to_array<Renaming>({
    {"v.blk.#.ffn_down", "encoder.layers.#.mlp.fc1"},
    {"v.blk.#.ffn_up", "encoder.layers.#.mlp.fc2"},
});

constexpr auto qwen3_names = std::to_array<Renaming>({
    {"v.patch_embd", "patch_embed.proj"},
    {"v.patch_embd.weight.1", "patch_embed.proj.weight.1"},
    {"v.position_embd", "pos_embed"},
    {"v.blk.#.ln1", "blocks.#.norm1"},
    {"v.blk.#.attn_qkv", "blocks.#.attn.qkv"},
    {"v.blk.#.attn_out", "blocks.#.attn.proj"},
    {"v.blk.#.ln2", "blocks.#.norm2"},
    {"v.blk.#.ffn_up", "blocks.#.mlp.linear_fc1"},
    {"v.blk.#.ffn_down", "blocks.#.mlp.linear_fc2"},
    {"v.deepstack.#.norm", "deepstack_merger_list.#.norm"},
    {"v.deepstack.#.fc1", "deepstack_merger_list.#.linear_fc1"},
    {"v.deepstack.#.fc2", "deepstack_merger_list.#.linear_fc2"},
    {"v.post_ln", "merger.norm"},
    {"mm.0", "merger.linear_fc1"},
    {"mm.2", "merger.linear_fc2"},
});

constexpr auto gemma4_names = std::to_array<Renaming>({
    {"v.patch_embd", "patch_embedder.input_proj"},
    {"v.position_embd.weight", "patch_embedder.position_embedding_table"},
    {"v.blk.#.ln1", "encoder.layers.#.input_layernorm"},
    {"v.blk.#.attn_q", "encoder.layers.#.self_attn.q_proj"},
    {"v.blk.#.attn_k", "encoder.layers.#.self_attn.k_proj"},
    {"v.blk.#.attn_v", "encoder.layers.#.self_attn.v_proj"},
    {"v.blk.#.attn_q_norm", "encoder.layers.#.self_attn.q_norm"},
    {"v.blk.#.attn_k_norm", "encoder.layers.#.self_attn.k_norm"},
    {"v.blk.#.attn_out", "encoder.layers.#.self_attn.o_proj"},
    {"v.blk.#.attn_post_norm", "encoder.layers.#.post_attention_layernorm"},
    {"v.blk.#.ln2", "encoder.layers.#.pre_feedforward_layernorm"},
    {"v.blk.#.ffn_gate", "encoder.layers.#.mlp.gate_proj"},
    {"v.blk.#.ffn_up", "encoder.layers.#.mlp.up_proj"},
    {"v.blk.#.ffn_down", "encoder.layers.#.mlp.down_proj"},
    {"v.blk.#.ffn_post_norm", "encoder.layers.#.post_feedforward_layernorm"},
    {"v.std_bias", "std_bias"},
    {"v.std_scale", "std_scale"},
    {"mm.input_projection", "embed_vision.embedding_projection"},
});

constexpr auto gemma4_unified_names = std::to_array<Renaming>({
    {"v.patch_norm.1", "patch_ln1"},
    {"v.patch_embd", "patch_dense"},
    {"v.patch_norm.2", "patch_ln2"},
    {"v.position_embd.weight", "pos_embedding"},
    {"v.patch_norm.3", "pos_norm"},
    {"mm.input_projection", "embed_vision.embedding_projection"},
});

/// A file, and the settings that are being made of it.
struct Conversion {
  std::int64_t size(const std::string& key, std::int64_t usual = 0) const {
    return read_size(metadata, "clip.vision." + key, usual, 1 << 28);
  }
  std::int64_t axis(std::string_view weight, std::size_t index) const {
    const Shape shape = stored.type(weight).shape;
    return index < shape.size() ? shape[index] : 0;
  }
  json& vision() { return config["vision_config"]; }

  Config metadata;
  Weights stored;
  json config, preprocessing;
  std::vector<Renaming> names;
};

void add_transformer(Conversion& c) {
  c.vision().update({{"hidden_size", c.size("embedding_length")},
                     {"intermediate_size", c.axis("v.blk.0.ffn_up.weight", 0)},
                     {"num_hidden_layers", c.size("block_count")},
                     {"num_attention_heads", c.size("attention.head_count")}});
}

void add_siglip(Conversion& c) {
  add_transformer(c);
  c.vision().update(
      {{"image_size", c.size("image_size")},
       {"layer_norm_eps", c.metadata.number("clip.vision.attention.layer_norm_epsilon", 1e-6)}});
  const std::int64_t inputs = c.axis("v.blk.0.ffn_up.weight", 1);
  if (inputs == c.size("embedding_length")) return;
  c.vision()["intermediate_size"] = inputs;
  c.names.insert(c.names.begin(), swapped_names.begin(), swapped_names.end());
}

void add_smolvlm(Conversion& c) {
  add_siglip(c);
  c.config["scale_factor"] = c.size("projector.scale_factor", 2);
  c.preprocessing["max_image_size"]["longest_edge"] = c.size("image_size");
  c.preprocessing["size"]["longest_edge"] = c.size("preproc_image_size", 4 * c.size("image_size"));
}

void add_gemma3(Conversion& c) {
  add_siglip(c);
  const std::int64_t across =
      c.size("image_size") / c.size("patch_size") / c.size("projector.scale_factor", 4);
  c.config["mm_tokens_per_image"] = across * across;
}

void add_qwen3(Conversion& c) {
  add_transformer(c);
  const std::int64_t merged = c.size("spatial_merge_size", 2),
                     layers = read_size(c.metadata, "clip.vision.block_count", 0, max_layers);
  c.vision().update({{"depth", layers},
                     {"num_heads", c.size("attention.head_count")},
                     {"spatial_merge_size", merged},
                     {"num_position_embeddings", c.axis("v.position_embd.weight", 0)}});
  for (std::int64_t i = 0; i < layers; ++i) {
    if ((c.stored / "v.deepstack" / i).contains("norm.weight"))
      c.vision()["deepstack_visual_indexes"].push_back(i);
  }
  const std::int64_t side = std::min<std::int64_t>(c.size("patch_size") * merged, 1 << 12);
  c.preprocessing.update({{"min_pixels", c.size("image_min_pixels", 64 * side * side)},
                          {"max_pixels", c.size("image_max_pixels", 16384 * side * side)}});
}

void add_gemma4(Conversion& c) {
  add_transformer(c);
  const std::int64_t head_width =
      std::max<std::int64_t>(c.axis("v.blk.0.attn_q_norm.weight", 0), 1);
  c.vision().update({{"head_dim", head_width},
                     {"num_key_value_heads", c.axis("v.blk.0.attn_k.weight", 0) / head_width},
                     {"position_embedding_size", c.axis("v.position_embd.weight", 1)},
                     {"pooling_kernel_size", c.size("projector.scale_factor", 3)},
                     {"use_clipped_linears", c.stored.contains("v.blk.0.attn_q.input_max")},
                     {"standardize", c.stored.contains("v.std_bias")}});
}

void add_gemma4_unified(Conversion& c) {
  c.vision().update({{"mm_embed_dim", c.size("embedding_length")},
                     {"mm_posemb_size", c.axis("v.position_embd.weight", 1)},
                     {"pooling_kernel_size", c.size("projector.scale_factor", 3)}});
}

struct Projector {
  std::string_view name;
  const VisionType* type;
  std::span<const Renaming> names;
  void (*add)(Conversion& c);
};

constexpr auto projectors = std::to_array<Projector>({
    {"idefics3", &smolvlm_vision, siglip_names, add_smolvlm},
    {"qwen3vl_merger", &qwen3_vision, qwen3_names, add_qwen3},
    {"gemma3", &gemma3_vision, siglip_names, add_gemma3},
    {"gemma4v", &gemma4_vision, gemma4_names, add_gemma4},
    {"gemma4uv", &gemma4_unified_vision, gemma4_unified_names, add_gemma4_unified},
});

const Projector& projector_of(const Config& metadata) {
  const std::string name =
      metadata.string("clip.vision.projector_type", metadata.string("clip.projector_type", ""));
  const auto* found = std::ranges::find(projectors, name, &Projector::name);
  if (found == projectors.end()) {
    fail(ErrorKind::unsupported,
         "{} has the projector '{}'; those for images that Warploom runs are: {}",
         metadata.origin(), name,
         fmt::join(std::views::transform(projectors, &Projector::name), ", "));
  }
  return *found;
}

/// A linear's limits go where its weight goes.
std::optional<std::string> our_name(const std::string& name, std::span<const Renaming> names) {
  if (!name.ends_with("_min") && !name.ends_with("_max")) return formats::new_name(name, names);
  const std::size_t dot = std::min(name.rfind('.'), name.size());
  const std::optional<std::string> scope = formats::new_name(name.substr(0, dot), names);
  return scope ? std::optional(*scope + name.substr(dot)) : std::nullopt;
}

Weights renamed(const Conversion& c) {
  const formats::WeightStore& stored = c.stored.store();
  const auto store = std::make_shared<formats::WeightStore>();
  store->origin = stored.origin;
  for (const std::string& name : c.stored.names()) {
    if (name.starts_with("a.") || name.starts_with("mm.a.")) continue;  // An audio encoder.
    const std::optional<std::string> ours = our_name(name, c.names);
    if (!ours) {
      fail(ErrorKind::unsupported, "{} has the tensor \"{}\", which Warploom has no place for",
           stored.origin, name);
    }
    store->weights[*ours] = stored.at(name);
  }
  return Weights(store);
}

}  // namespace

VisionSource read_mmproj(const Checkpoint& file, std::int64_t text_width) {
  const Config metadata = file.gguf().value();
  const Projector& projector = projector_of(metadata);
  if (const std::int64_t width = metadata.integer("clip.vision.projection_dim", text_width);
      width != text_width) {
    reject(
        "{} is for a language model of width {}, and this one has {}; name the model's own mmproj "
        "file",
        file.name(), width, text_width);
  }
  Conversion c{metadata, file.weights()};
  c.names.assign(projector.names.begin(), projector.names.end());
  c.vision()["patch_size"] = c.size("patch_size");
  for (const std::string key : {"image_mean", "image_std"})
    c.preprocessing[key] = metadata.numbers("clip.vision." + key);
  projector.add(c);
  return {projector.type, formats::to_config(c.config, metadata.origin()),
          formats::to_config(c.preprocessing, metadata.origin()), renamed(c), true};
}

}  // namespace warploom::decoder
