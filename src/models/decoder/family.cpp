#include "models/decoder/family.h"

namespace warploom::decoder {

Tensor Blocks::norm(std::string_view name, const Tensor& x) const {
  const Tensor gain = (weights / name).tensor("weight", {x.size(-1)});
  return rms_norm(x, c.gain_offset == 0 ? gain : gain + c.gain_offset, c.epsilon);
}

Tensor Blocks::linear(std::string_view name, const Tensor& x, std::int64_t out,
                      bool needs_bias) const {
  return Linear(weights / name, x.size(-1), out, needs_bias)(x);
}

Tensor Blocks::heads(std::string_view name, const Tensor& x, std::int64_t count,
                     bool needs_bias) const {
  return split_heads(linear(name, x, count * c.head_width, needs_bias), count);
}

std::pair<Tensor, KeysValues> Blocks::joined_heads(std::string_view name, const Tensor& x,
                                                   bool needs_bias) const {
  const Tensor all = linear(name, x, (c.heads + 2 * c.kv_heads) * c.head_width, needs_bias);
  const auto part = [&](std::int64_t first, std::int64_t count) {
    return split_heads(slice(all, -1, first * c.head_width, (first + count) * c.head_width), count);
  };
  return {part(0, c.heads), {part(c.heads, c.kv_heads), part(c.heads + c.kv_heads, c.kv_heads)}};
}

Tensor Blocks::gated_mlp(const Tensor& x, std::int64_t hidden, bool needs_bias,
                         std::string_view name) const {
  return GatedMlp(weights / name, c.width, hidden, activation_named(c.activation), needs_bias)(x);
}

Tensor Family::mix(const Layer& layer, const Tensor& x) const {
  return x + self_attention(layer, layer.norm("input_layernorm", x));
}

Tensor Family::feed_forward(const Blocks& layer, std::int64_t index, const Tensor& x) const {
  return x + mlp(layer, index, layer.norm("post_attention_layernorm", x));
}

Tensor Family::mlp(const Blocks& layer, std::int64_t /*index*/, const Tensor& h) const {
  return layer.gated_mlp(h, layer.c.mlp_width, mlp_bias_);
}

Tensor Family::self_attention(const Layer& layer, const Tensor& h) const {
  const DecoderConfig& c = layer.c;
  Tensor queries = layer.heads("self_attn.q_proj", h, c.heads, qkv_bias_);
  Tensor keys = layer.heads("self_attn.k_proj", h, c.kv_heads, qkv_bias_);
  const Tensor values = layer.heads("self_attn.v_proj", h, c.kv_heads, qkv_bias_);
  place(layer, queries, keys);
  const Tensor sinks = has_sinks_ ? layer.weights.tensor("self_attn.sinks", {c.heads}) : Tensor();
  return layer.linear("self_attn.o_proj", layer.attend(queries, {keys, values}, sinks), c.width,
                      output_bias_);
}

void Family::place(const Layer& layer, Tensor& queries, Tensor& keys) const {
  queries = layer.rotate(queries);
  keys = layer.rotate(keys);
}

}  // namespace warploom::decoder
