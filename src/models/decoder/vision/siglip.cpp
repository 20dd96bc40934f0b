#include "models/decoder/vision/siglip.h"

#include "models/decoder/vision/blocks.h"

namespace warploom::decoder {

Siglip::Siglip(const Config& config, const Usual& usual)
    : width(read_size(config, "hidden_size", usual.width)),
      mlp_width(read_size(config, "intermediate_size", 3072)),
      layers(read_size(config, "num_hidden_layers", 12, max_layers)),
      heads(read_size(config, "num_attention_heads", usual.heads)),
      image_size(read_size(config, "image_size", 224, 4096)),
      patch_size(read_size(config, "patch_size", usual.patch_size, image_size)),
      activation(activation_named(config.string("hidden_act", "gelu_pytorch_tanh"))),
      epsilon(config.number("layer_norm_eps", 1e-6)) {}

Tensor Siglip::operator()(const Weights& weights, const Tensor& pixels) const {
  const Weights w = vision_scope(weights, "embeddings.patch_embedding.weight");
  const std::int64_t patches = patches_across() * patches_across();
  const Conv embed(w / "embeddings.patch_embedding", 3, width, {patch_size, patch_size},
                   {.stride = {patch_size, patch_size}});
  Tensor x =
      swap_axes(reshape(embed(unsqueeze(transpose(pixels, {2, 0, 1}), 0)), {1, width, patches}), 1,
                2) +
      Embedding(w / "embeddings.position_embedding", patches, width).table;
  for (std::int64_t i = 0; i < layers; ++i) {
    const Weights layer = w / "encoder.layers" / i;
    const MultiHeadAttention attend(layer / "self_attn", heads, width, {.out_name = "out_proj"});
    const Tensor h = LayerNorm(layer / "layer_norm1", width, epsilon)(x);
    x = x + attend(h, attend.project(h));
    x = x + Mlp(layer / "mlp", width, mlp_width,
                activation)(LayerNorm(layer / "layer_norm2", width, epsilon)(x));
  }
  return LayerNorm(w / "post_layernorm", width, epsilon)(x);
}

}  // namespace warploom::decoder
