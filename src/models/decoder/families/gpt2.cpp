#include <array>
#include <cmath>

#include "base/fail.h"
#include "formats/adapted_weights.h"
#include "models/decoder/families/families.h"

namespace warploom::decoder {
namespace {

using formats::Renaming;

// Its matrices are stored as [in, out].
constexpr auto gpt2_renamings = std::to_array<Renaming>({
    {"wte", "model.embed_tokens"},
    {"wpe", "model.embed_positions"},
    {"ln_f", "model.norm"},
    {"h.#.ln_1", "model.layers.#.input_layernorm"},
    {"h.#.ln_2", "model.layers.#.post_attention_layernorm"},
    {"h.#.attn.c_attn", "model.layers.#.self_attn.qkv_proj", true},
    {"h.#.attn.c_proj", "model.layers.#.self_attn.o_proj", true},
    {"h.#.mlp.c_fc", "model.layers.#.mlp.up_proj", true},
    {"h.#.mlp.c_proj", "model.layers.#.mlp.down_proj", true},
});

Tensor normed(const Blocks& blocks, std::string_view name, const Tensor& x) {
  return LayerNorm(blocks.weights / name, blocks.c.width, blocks.c.epsilon)(x);
}

class Gpt2 final : public Family {
 public:
  Gpt2(const Config& config, DecoderConfig& c)
      : scales_by_layer_(config.boolean("scale_attn_by_inverse_layer_idx", false)) {
    refuse_if(config.boolean("add_cross_attention", false), config, "add_cross_attention");
    c.vocabulary = read_size(config, "vocab_size", 50257);
    c.width = read_size(config, "n_embd", 768);
    c.mlp_width = read_size(config, "n_inner", 4 * c.width);
    c.layers.resize(read_size(config, "n_layer", 12, max_layers));
    c.heads = c.kv_heads = read_size(config, "n_head", 12);
    if (c.width % c.heads != 0) {
      fail(ErrorKind::bad_data, "{}: the {} heads must divide the width of {}", config.origin(),
           c.heads, c.width);
    }
    c.head_width = c.width / c.heads;
    c.positions = read_size(config, "n_positions", 1024);
    c.has_position_table = true;
    c.activation = config.string("activation_function", "gelu_new");
    c.epsilon = config.number("layer_norm_epsilon", 1e-5);
    if (config.boolean("scale_attn_weights", true)) c.attention_scale = 1 / std::sqrt(c.head_width);
    c.tied_embeddings = config.boolean("tie_word_embeddings", true);
    c.names.matrix = "self_attn.qkv_proj";
  }

  Weights adapt(const Weights& stored) const override {
    const std::optional<Weights> body = scope_holding(stored, "h.0.ln_1.weight");
    return body ? formats::renamed(*body, gpt2_renamings) : stored;
  }

  void enter(Flow& flow, const Blocks& body, const Tensor& /*ids*/,
             const Tensor& positions) const override {
    flow.from(flow.value() + Embedding(body.weights / "embed_positions", body.c.positions,
                                       body.c.width)(positions));
  }

  Tensor mix(const Layer& layer, const Tensor& x) const override {
    auto [queries, fresh] =
        layer.joined_heads("self_attn.qkv_proj", normed(layer, "input_layernorm", x), true);
    if (scales_by_layer_) queries = queries / static_cast<double>(layer.index + 1);
    return x + layer.linear("self_attn.o_proj", layer.attend(queries, fresh), layer.c.width, true);
  }

  Tensor feed_forward(const Blocks& layer, std::int64_t /*index*/, const Tensor& x) const override {
    const DecoderConfig& c = layer.c;
    const Mlp mlp(layer.weights / "mlp", c.width, c.mlp_width, activation_named(c.activation),
                  "up_proj", "down_proj");
    return x + mlp(normed(layer, "post_attention_layernorm", x));
  }

  Tensor last_norm(const Blocks& body, const Tensor& x) const override {
    return normed(body, "norm", x);
  }

 private:
  bool scales_by_layer_;
};

}  // namespace

const FamilyType gpt2{"gpt2", read_as<Gpt2>};

}  // namespace warploom::decoder
