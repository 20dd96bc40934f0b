#include <cmath>

#include "models/decoder/experts.h"
#include "models/decoder/families/families.h"
#include "models/decoder/recurrent.h"
#include "models/decoder/rope.h"
#include "warploom/ops/shapes.h"

namespace warploom::decoder {
namespace {

struct Output {
  std::string_view name;
  std::int64_t width;
};

/// Two linears, which a GGUF file may hold as one.
std::pair<Tensor, Tensor> project_both(const Blocks& own, const Tensor& x, const Output& first,
                                       const Output& second, std::string_view joined) {
  if (!(own.weights / joined).contains("weight")) {
    return {own.linear(first.name, x, first.width), own.linear(second.name, x, second.width)};
  }
  const Tensor both = own.linear(joined, x, first.width + second.width);
  return {slice(both, -1, 0, first.width), slice(both, -1, first.width, both.dim(-1))};
}

/// Gated delta layers, with gated attention in every fourth.
class Qwen35 : public Family {
 public:
  Qwen35(const Config& config, DecoderConfig& c,
         const UsualSizes& usual = {248320, 4096, 12288, 32, 16, 4, 256, 32768})
      : sizes_{.heads = read_size(config, "linear_num_value_heads", 32),
               .groups = read_size(config, "linear_num_key_heads", 16),
               .key_width = read_size(config, "linear_key_head_dim", 128, ScanSizes::most_features),
               .value_width =
                   read_size(config, "linear_value_head_dim", 128, ScanSizes::most_features),
               .conv_taps = read_size(config, "linear_conv_kernel_dim", 4, ScanSizes::most_taps)},
        is_converted_(config.boolean("converted_for_llama_cpp", false)) {
    sizes_.check(config);
    read_sizes(config, usual, c);
    c.gain_offset = is_converted_ ? 0 : 1;
    qkv_bias_ = output_bias_ = config.boolean("attention_bias", false);
    c.ropes[""] = read_rope(rope_settings(config), rope_base(config, 1e4),
                            turned_features(config, c, 0.25), c.positions);
    read_grid_pairs(config, c, {11, 11, 10});

    const std::int64_t period = read_size(config, "full_attention_interval", 4);
    const std::vector<bool> is_linear = read_layer_types(
        config, c, "linear_attention", [&](std::int64_t i) { return (i + 1) % period != 0; });
    for (std::size_t i = 0; i < is_linear.size(); ++i) {
      c.layers[i].is_recurrent = is_linear[i];
      // The layer for drafting tokens has none of these.
      if (is_linear[i]) c.names.mark = "layers." + std::to_string(i) + ".linear_attn.dt_bias";
    }
    if (is_linear[0]) c.names.matrix = "linear_attn.out_proj";
  }

 private:
  Tensor self_attention(const Layer& layer, const Tensor& h) const override {
    if (layer.settings().is_recurrent) return gated_delta(layer, h);
    const DecoderConfig& c = layer.c;
    const Blocks own = layer / "self_attn";
    const Tensor both =
        split_heads(own.linear("q_proj", h, 2 * c.heads * c.head_width, qkv_bias_), c.heads);
    const Tensor mixed = layer.attend(
        layer.rotate(own.norm("q_norm", slice(both, -1, 0, c.head_width))),
        {layer.rotate(own.norm("k_norm", own.heads("k_proj", h, c.kv_heads, qkv_bias_))),
         own.heads("v_proj", h, c.kv_heads, qkv_bias_)});
    const Tensor gate = sigmoid(merge_heads(slice(both, -1, c.head_width, 2 * c.head_width)));
    return own.linear("o_proj", mixed * gate, c.width, output_bias_);
  }

  Tensor gated_delta(const Layer& layer, const Tensor& h) const {
    const Blocks own = layer / "linear_attn";
    const Weights& w = own.weights;
    const ScanSizes& s = sizes_;
    LayerStates states(layer, s);
    const Tensor x = states.masked(h);
    const auto [mixed, z] = project_both(own, x, {"in_proj_qkv", s.conv_channels()},
                                         {"in_proj_z", s.all_values()}, "in_proj_qkv_z");
    const auto [b, a] =
        project_both(own, x, {"in_proj_b", s.heads}, {"in_proj_a", s.heads}, "in_proj_b_a");
    const std::vector<Tensor> recent = states.with_history(mixed);
    const CausalConv conv(own / "conv1d", s, false);
    const auto unit = [&](std::int64_t first) {
      const Tensor heads = in_heads(conv(recent, first, s.all_keys()), s.groups);
      const Tensor units = heads * rsqrt(sum(heads * heads, {-1}, true) + 1e-6);
      return is_converted_ ? tile(units, {s.heads / s.groups, 1}) : units;
    };
    const Tensor rate =
        is_converted_ ? w.tensor("A", {s.heads}) : -exp(w.tensor("A_log", {s.heads}));
    const Tensor y = states.keep(gated_delta_rule(
        unit(0) * (1 / std::sqrt(s.key_width)), unit(s.all_keys()),
        in_heads(conv(recent, 2 * s.all_keys(), s.all_values()), s.heads),
        rate * time_step(a + w.tensor("dt_bias", {s.heads})), sigmoid(b), states.scan_options()));

    const Tensor gate = silu(in_heads(z, s.heads));
    const Tensor gated = RmsNorm(w / "norm", s.value_width, layer.c.epsilon)(y) * gate;
    return own.linear("out_proj", without_heads(gated), layer.c.width);
  }

  ScanSizes sizes_;

  /// The gains then have their offset, the decay is given as its rate, and the heads take their
  /// keys from each group in turn.
  bool is_converted_;
};

/// Beside its chosen experts, each token has a shared one with a gate.
class Qwen35Moe final : public Qwen35 {
 public:
  Qwen35Moe(const Config& config, DecoderConfig& c)
      : Qwen35(config, c, {248320, 2048, 512, 40, 16, 2, 256, 32768}),
        experts_(Experts{256, 8, 512}.read(config, {}, c)),
        shared_width_(read_size(config, "shared_expert_intermediate_size", 512)) {}

 private:
  Tensor mlp(const Blocks& layer, std::int64_t /*index*/, const Tensor& h) const override {
    const Blocks own = layer / "mlp";
    return experts_(own / "experts", h, experts_.likeliest(own.linear("gate", h, experts_.count))) +
           sigmoid(own.linear("shared_expert_gate", h, 1)) *
               own.gated_mlp(h, shared_width_, false, "shared_expert");
  }

  Experts experts_;
  std::int64_t shared_width_;
};

}  // namespace

const FamilyType qwen3_5{"qwen3_5_text", read_as<Qwen35>};
const FamilyType qwen3_5_moe{"qwen3_5_moe_text", read_as<Qwen35Moe>};

}  // namespace warploom::decoder
