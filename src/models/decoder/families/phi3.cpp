#include "models/decoder/families/families.h"
#include "models/decoder/rope.h"

namespace warploom::decoder {
namespace {

/// Phi-3 and Phi-4: Llama with joined projections, and with RoPE on a part of each head.
class Phi3 final : public Family {
 public:
  Phi3(const Config& config, DecoderConfig& c) {
    read_sizes(config, {32064, 3072, 8192, 32, 32, 0, 0, 4096, 1e-5}, c);
    c.names.matrix = "self_attn.qkv_proj";
    const Config rope = rope_settings(config);
    RopeOverrides overrides{.trained = read_size(config, "original_max_position_embeddings", 4096)};
    if (rope.contains("long_factor")) overrides.scaling = "longrope";  // Once "su" or "yarn".
    c.ropes[""] = read_rope(rope, rope_base(config, 1e4), turned_features(config, c, 1),
                            c.positions, overrides);
    assign_windows(config, c, read_window(config, 0), [](std::int64_t) { return true; });
  }

 private:
  Tensor mlp(const Blocks& layer, std::int64_t /*index*/, const Tensor& h) const override {
    const std::int64_t hidden = layer.c.mlp_width;
    const Tensor both = layer.linear("mlp.gate_up_proj", h, 2 * hidden);
    const Tensor gate = activation_named(layer.c.activation)(slice(both, -1, 0, hidden));
    return layer.linear("mlp.down_proj", gate * slice(both, -1, hidden, 2 * hidden), layer.c.width);
  }

  Tensor self_attention(const Layer& layer, const Tensor& h) const override {
    auto [queries, fresh] = layer.joined_heads("self_attn.qkv_proj", h);
    place(layer, queries, fresh.keys);
    return layer.linear("self_attn.o_proj", layer.attend(queries, fresh), layer.c.width);
  }
};

}  // namespace

const FamilyType phi3{"phi3", read_as<Phi3>};

}  // namespace warploom::decoder
