#include <cmath>
#include <numbers>

#include "base/fail.h"
#include "models/decoder/experts.h"
#include "models/decoder/families/gemma.h"
#include "models/decoder/rope.h"

namespace warploom::decoder {
namespace {

/// Its global layers have wider heads. The small models give each layer an embedding of its own,
/// and their late layers have the keys of earlier ones.
class Gemma4 final : public Gemma {
 public:
  Gemma4(const Config& config, DecoderConfig& c, std::int64_t usual_window,
         std::int64_t usual_input, bool usually_both_ways)
      : Gemma(config, {262144, 2304, 9216, 30, 8, 4, 256, 131072, 1e-6, true}, usual_window, c),
        input_width_(config.integer("hidden_size_per_layer_input", usual_input)),
        input_vocabulary_(read_size(config, "vocab_size_per_layer_input", 262144)),
        values_are_keys_(config.boolean("attention_k_eq_v", false)),
        doubles_mlp_(config.boolean("use_double_wide_mlp", false)) {
    if (config.boolean("enable_moe_block", false)) {
      experts_ = Experts{}.read(config, {.chosen = "top_k_experts"}, c);
    }
    constexpr std::string_view key = "use_bidirectional_attention";
    const std::string both_ways =
        config.string(key, usually_both_ways && !config.is_null(key) ? "vision" : "");
    refuse_if(both_ways == "all", config, key);
    if (input_width_ != 0)
      input_width_ = read_size(config, "hidden_size_per_layer_input", usual_input);
    c.attention_scale = 1;
    c.names.mark = "layers.0.layer_scalar";
    c.layers.back() = {};
    for (DecoderConfig::Layer& layer : c.layers) {
      layer.sees_whole_images = both_ways == "vision" && layer.window > 0;
    }
    read_global_layers(config, c);
    share_keys(config, c);
  }

  void enter(Flow& flow, const Blocks& body, const Tensor& ids,
             const Tensor& positions) const override {
    Gemma::enter(flow, body, ids, positions);
    if (input_width_ == 0) return;
    const std::int64_t all = std::ssize(body.c.layers) * input_width_;
    const auto by_layer = [&](const Tensor& x) {
      return reshape(x, {x.dim(0), x.dim(1), -1, input_width_});
    };
    const Tensor looked_up =
        Embedding(body.weights / "embed_tokens_per_layer", input_vocabulary_, all)(ids);
    const Tensor projected =
        body.linear("per_layer_model_projection", flow.value(), all) / std::sqrt(body.c.width);
    const Tensor sum = body.norm("per_layer_projection_norm", by_layer(projected)) +
                       by_layer(looked_up) * std::sqrt(input_width_);
    flow.set("layer_inputs", reshape(sum / std::numbers::sqrt2, looked_up.dims()));
  }

  /// This is the whole layer, since its end needs the layer's own input.
  Tensor mix(const Layer& layer, const Tensor& stream) const override {
    const DecoderConfig& c = layer.c;
    const bool is_wide = doubles_mlp_ && layer.settings().keys_from;
    const std::int64_t hidden = c.mlp_width * (is_wide ? 2 : 1);
    Tensor x = Gemma::mix(layer, stream);
    x = experts_ ? add_mlp_and_experts(layer, x, hidden, *experts_) : add_mlp(layer, x, hidden);
    if (input_width_ > 0) {
      const std::int64_t first = layer.index * input_width_;
      const Tensor gated =
          activation_named(c.activation)(layer.linear("per_layer_input_gate", x, input_width_)) *
          slice(layer.flow.get("layer_inputs"), -1, first, first + input_width_);
      x = x + layer.norm("post_per_layer_input_norm",
                         layer.linear("per_layer_projection", gated, c.width));
    }
    return x * layer.weights.tensor("layer_scalar", {1});
  }

  Tensor feed_forward(const Blocks& /*layer*/, std::int64_t /*index*/,
                      const Tensor& x) const override {
    return x;
  }

 private:
  static Tensor add_mlp_and_experts(const Blocks& layer, const Tensor& x, std::int64_t hidden,
                                    const Experts& experts) {
    const Blocks router = layer / "router";
    const Tensor gain = router.weights.tensor("scale", {layer.c.width}) / std::sqrt(layer.c.width);
    Routing routing =
        experts.likeliest(router.linear("proj", rms_norm(x, gain, layer.c.epsilon), experts.count));
    routing.shares =
        routing.shares *
        gather(router.weights.tensor("per_expert_scale", {experts.count}), routing.experts);
    const Tensor shared = layer.gated_mlp(layer.norm("pre_feedforward_layernorm", x), hidden);
    const Tensor routed =
        experts(layer / "experts", layer.norm("pre_feedforward_layernorm_2", x), routing);
    return x + layer.norm("post_feedforward_layernorm",
                          layer.norm("post_feedforward_layernorm_1", shared) +
                              layer.norm("post_feedforward_layernorm_2", routed));
  }

  Tensor self_attention(const Layer& layer, const Tensor& h) const override {
    const DecoderConfig& c = layer.c;
    const bool is_global = layer.settings().window == 0;
    const std::int64_t kv_heads = is_global ? global_kv_heads_ : c.kv_heads;
    const auto project = [&](std::string_view name, std::int64_t count) {
      return split_heads(
          layer.linear(name, h, count * (is_global ? global_width_ : c.head_width), qkv_bias_),
          count);
    };
    const Tensor queries =
        layer.rotate(layer.norm("self_attn.q_norm", project("self_attn.q_proj", c.heads)));
    KeysValues fresh;
    if (!layer.settings().keys_from) {
      const Tensor keys = project("self_attn.k_proj", kv_heads);
      const Tensor values =
          is_global && values_are_keys_ ? keys : project("self_attn.v_proj", kv_heads);
      fresh = {layer.rotate(layer.norm("self_attn.k_norm", keys)), rms_norm(values, {}, c.epsilon)};
    }
    return layer.linear("self_attn.o_proj", layer.attend(queries, fresh), c.width, output_bias_);
  }

  /// Newer configs repeat these sizes for each global layer.
  void read_global_layers(const Config& config, DecoderConfig& c) {
    global_width_ = read_size(config, "global_head_dim", 512, 1 << 16);
    global_kv_heads_ =
        values_are_keys_ ? read_size(config, "num_global_key_value_heads", c.kv_heads) : c.kv_heads;
    if (config.contains("per_layer_config")) {
      const Config layers = config.object("per_layer_config");
      const Config first = layers.keys().empty() ? Config() : layers.object(layers.keys()[0]);
      for (const std::string& key : first.keys()) {
        refuse_if(key != "head_dim" && key != "num_key_value_heads", config,
                  key + " for one layer");
      }
      global_width_ = read_size(first, "head_dim", c.head_width, 1 << 16);
      global_kv_heads_ = read_size(first, "num_key_value_heads", c.kv_heads);
    }
    const Config usual =
        Config::parse(R"({"rope_type": "proportional", "partial_rotary_factor": 0.25})");
    const Config rope = object_or_empty(config, "rope_parameters");
    c.ropes[""] = read_rope(rope.contains("full_attention") ? rope.object("full_attention") : usual,
                            1e6, global_width_, c.positions);
  }

  /// Each late layer has the keys of the last early one of its type.
  static void share_keys(const Config& config, DecoderConfig& c) {
    const std::int64_t late = config.integer("num_kv_shared_layers", 0), all = std::ssize(c.layers);
    for (std::int64_t i = all - std::clamp<std::int64_t>(late, 0, all); i < all; ++i) {
      for (std::int64_t source = 0; source < all - late; ++source) {
        if (c.layers[source].window == c.layers[i].window) c.layers[i].keys_from = source;
      }
      if (!c.layers[i].keys_from) {
        fail(ErrorKind::bad_data, "{}: 'num_kv_shared_layers' leaves layer {} with no keys",
             config.origin(), i);
      }
    }
  }

  std::int64_t input_width_, input_vocabulary_, global_width_ = 0, global_kv_heads_ = 0;
  bool values_are_keys_, doubles_mlp_;
  std::optional<Experts> experts_;
};

template <std::int64_t usual_window, std::int64_t usual_input, bool usually_both_ways>
std::shared_ptr<const Family> read_gemma4(const Config& config, DecoderConfig& c) {
  return std::make_shared<Gemma4>(config, c, usual_window, usual_input, usually_both_ways);
}

}  // namespace

const FamilyType gemma4{"gemma4_text", read_gemma4<512, 256, false>};
const FamilyType gemma4_unified{"gemma4_unified_text", read_gemma4<1024, 0, true>};

}  // namespace warploom::decoder
