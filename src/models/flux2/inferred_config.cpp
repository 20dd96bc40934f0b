#include "models/flux2/inferred_config.h"

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "models/flux2/config.h"
#include "models/flux2/names.h"

namespace warploom::flux2 {
namespace {

using nlohmann::json;

std::int64_t size_of(const Weights& w, const std::string& layer, std::size_t axis) {
  const Shape shape = w.type(layer + ".weight").shape;
  if (axis >= shape.size() || element_count(shape) == 0) {
    fail(ErrorKind::bad_data, "{} is damaged: the weight of '{}' is {}", w.store().origin, layer,
         to_string(shape));
  }
  return shape[axis];
}

}  // namespace

json infer_denoiser(const Weights& w) {
  const std::int64_t width = size_of(w, "x_embedder", 0);
  const std::int64_t head = size_of(w, "transformer_blocks.0.attn.norm_q", 0);
  const auto mlp = static_cast<double>(size_of(w, "transformer_blocks.0.ff.linear_out", 1));
  return {
      {"_class_name", denoiser_class},
      {"in_channels", size_of(w, "x_embedder", 1)},
      {"out_channels", size_of(w, "proj_out", 0)},
      {"joint_attention_dim", size_of(w, "context_embedder", 1)},
      {"timestep_guidance_channels",
       size_of(w, "time_guidance_embed.timestep_embedder.linear_1", 1)},
      {"num_attention_heads", width / head},
      {"attention_head_dim", head},
      {"axes_dims_rope", std::vector(4, head / 4)},
      {"mlp_ratio", mlp / static_cast<double>(width)},
      {"num_layers", count_blocks(w / "transformer_blocks")},
      {"num_single_layers", count_blocks(w / "single_transformer_blocks")},
      {"guidance_embeds", w.contains("time_guidance_embed.guidance_embedder.linear_1.weight")},
  };
}

json infer_vae(const Weights& w) {
  std::vector<std::int64_t> encoder, decoder;
  for (std::int64_t i = 0; i < count_blocks(w / "encoder.down_blocks"); ++i) {
    encoder.push_back(size_of(w / "encoder.down_blocks" / i, "resnets.0.conv1", 0));
    decoder.insert(decoder.begin(), size_of(w / "decoder.up_blocks" / i, "resnets.0.conv1", 0));
  }
  return {
      {"_class_name", vae_class},
      {"block_out_channels", encoder},
      {"decoder_block_out_channels", decoder},
      {"layers_per_block", count_blocks(w / "encoder.down_blocks.0.resnets")},
      {"latent_channels", size_of(w, "decoder.conv_in", 1)},
      {"mid_block_add_attention", w.contains("decoder.mid_block.attentions.0.to_q.weight")},
      {"use_quant_conv", w.contains("quant_conv.weight")},
      {"use_post_quant_conv", w.contains("post_quant_conv.weight")},
  };
}

json infer_qwen3(const Weights& w) {
  const Weights attention = w / "layers.0.self_attn";
  const std::int64_t head = size_of(attention, "q_norm", 0);
  return {
      {"model_type", "qwen3"},
      {"vocab_size", size_of(w, "embed_tokens", 0)},
      {"hidden_size", size_of(w, "embed_tokens", 1)},
      {"intermediate_size", size_of(w, "layers.0.mlp.up_proj", 0)},
      {"num_hidden_layers", count_blocks(w / "layers")},
      {"num_attention_heads", size_of(attention, "q_proj", 0) / head},
      {"num_key_value_heads", size_of(attention, "k_proj", 0) / head},
      {"head_dim", head},
      {"max_position_embeddings", 40960},
      {"rope_theta", 1e6},
      {"rms_norm_eps", 1e-6},
  };
}

}  // namespace warploom::flux2
