#include "models/decoder/families/gemma.h"

#include <cmath>

#include "models/decoder/rope.h"

namespace warploom::decoder {

Gemma::Gemma(const Config& config, const UsualSizes& usual, std::int64_t usual_window,
             DecoderConfig& c) {
  refuse_if(config.contains("attn_logit_softcapping"), config, "attn_logit_softcapping");
  read_sizes(config, usual, c);
  c.activation = config.string("hidden_activation", "gelu_pytorch_tanh");
  c.logit_cap = config.number("final_logit_softcapping", 0);
  qkv_bias_ = output_bias_ = config.boolean("attention_bias", false);

  const std::int64_t period = read_size(config, "sliding_window_pattern", 6);
  assign_windows(config, c, read_size(config, "sliding_window", usual_window),
                 [&](std::int64_t i) { return (i + 1) % period != 0; });
  for (DecoderConfig::Layer& layer : c.layers) layer.rope_slot = layer.window > 0 ? "local" : "";
  c.ropes["local"] =
      read_rope(object_or_empty(object_or_empty(config, "rope_parameters"), "sliding_attention"),
                config.number("rope_local_base_freq", 1e4), c.head_width, c.positions);
}

void Gemma::enter(Flow& flow, const Blocks& body, const Tensor& /*ids*/,
                  const Tensor& /*positions*/) const {
  flow.from(flow.value() * std::sqrt(body.c.width));
}

Tensor Gemma::mix(const Layer& layer, const Tensor& x) const {
  return x + layer.norm("post_attention_layernorm",
                        self_attention(layer, layer.norm("input_layernorm", x)));
}

Tensor Gemma::feed_forward(const Blocks& layer, std::int64_t /*index*/, const Tensor& x) const {
  return add_mlp(layer, x, layer.c.mlp_width);
}

Tensor Gemma::add_mlp(const Blocks& layer, const Tensor& x, std::int64_t hidden) {
  return x + layer.norm("post_feedforward_layernorm",
                        layer.gated_mlp(layer.norm("pre_feedforward_layernorm", x), hidden));
}

}  // namespace warploom::decoder
