#include <array>

#include "formats/adapted_weights.h"
#include "models/decoder/experts.h"
#include "models/decoder/families/families.h"

namespace warploom::decoder {
namespace {

constexpr auto granite_renamings = std::to_array<formats::Renaming>({
    {"model.layers.#.block_sparse_moe.router.layer", "model.layers.#.mlp.gate"},
    {"model.layers.#.block_sparse_moe.input_linear", "model.layers.#.mlp.experts.gate_up_proj"},
    {"model.layers.#.block_sparse_moe.output_linear", "model.layers.#.mlp.experts.down_proj"},
});

/// Mixtral, with factors on the embeddings, the scores, the residuals and the logits.
class GraniteMoe final : public Family {
 public:
  GraniteMoe(const Config& config, DecoderConfig& c)
      : experts_(Experts{8, 2, 11008}.read(config, {.hidden = "intermediate_size"}, c)),
        embedding_factor_(config.number("embedding_multiplier", 1)),
        residual_factor_(config.number("residual_multiplier", 1)),
        logit_divisor_(config.number("logits_scaling", 1)) {
    read_sizes(config, {32000, 4096, 11008, 32, 32, 0, 0, 2048}, c);
    read_one_rope(config, c);
    c.attention_scale = config.number("attention_multiplier", 1);
    qkv_bias_ = output_bias_ = config.boolean("attention_bias", false);
  }

  Weights adapt(const Weights& stored) const override {
    return formats::renamed(stored, granite_renamings);
  }

  void enter(Flow& flow, const Blocks& /*body*/, const Tensor& /*ids*/,
             const Tensor& /*positions*/) const override {
    flow.from(flow.value() * embedding_factor_);
  }

  Tensor last_norm(const Blocks& body, const Tensor& x) const override {
    return Family::last_norm(body, x) / logit_divisor_;
  }

 private:
  Tensor self_attention(const Layer& layer, const Tensor& h) const override {
    return Family::self_attention(layer, h) * residual_factor_;
  }

  Tensor mlp(const Blocks& layer, std::int64_t /*index*/, const Tensor& h) const override {
    const Tensor logits = layer.linear("mlp.gate", h, experts_.count);
    return experts_(layer / "mlp.experts", h, experts_.likeliest(logits)) * residual_factor_;
  }

  Experts experts_;
  double embedding_factor_, residual_factor_, logit_divisor_;
};

}  // namespace

const FamilyType granite_moe{"granitemoe", read_as<GraniteMoe>};

}  // namespace warploom::decoder
