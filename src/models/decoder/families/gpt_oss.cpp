#include <array>

#include "formats/adapted_weights.h"
#include "models/decoder/experts.h"
#include "models/decoder/families/families.h"
#include "models/decoder/rope.h"
#include "warploom/ops/math.h"

namespace warploom::decoder {
namespace {

// Its gates and their values alternate. As floats, its experts are stored transposed.
constexpr auto gpt_oss_renamings = std::to_array<formats::Renaming>({
    {"model.layers.#.mlp.experts.gate_up_proj", "model.layers.#.mlp.experts.paired_proj.weight",
     true},
    {"model.layers.#.mlp.experts.gate_up_proj_bias", "model.layers.#.mlp.experts.paired_proj.bias"},
    {"model.layers.#.mlp.experts.down_proj", "model.layers.#.mlp.experts.down_proj.weight", true},
    {"model.layers.#.mlp.experts.down_proj_bias", "model.layers.#.mlp.experts.down_proj.bias"},
    {"model.layers.#.mlp.experts.gate_up_proj.weight",
     "model.layers.#.mlp.experts.paired_proj.weight"},
});

/// Attention with sinks, and experts with biases and a clamped gate.
class GptOss final : public Family {
 public:
  GptOss(const Config& config, DecoderConfig& c)
      : experts_(Experts{128, 4, 2880, true}.read(config, {.hidden = "intermediate_size"}, c)) {
    read_sizes(config, {201088, 2880, 2880, 36, 64, 8, 64, 131072, 1e-5}, c);
    const Config usual = Config::parse(R"({"rope_type": "yarn", "factor": 32, "truncate": false,
                                          "original_max_position_embeddings": 4096})");
    const Config rope = rope_settings(config);
    c.ropes[""] = read_rope(rope.keys().empty() ? usual : rope, rope_base(config, 150000),
                            c.head_width, c.positions);
    assign_windows(config, c, read_window(config, 128), [](std::int64_t i) { return i % 2 == 0; });
    qkv_bias_ = output_bias_ = config.boolean("attention_bias", true);
    has_sinks_ = true;
    experts_.combine = [slope = config.number("swiglu_alpha", 1.702),
                        limit = config.number("swiglu_limit", 7)](const Tensor& gate,
                                                                  const Tensor& up) {
      const Tensor held = minimum(gate, limit);
      return held * sigmoid(held * slope) * (clip(up, -limit, limit) + 1);
    };
  }

  Weights adapt(const Weights& stored) const override {
    if (!stored.contains("model.layers.0.mlp.experts.gate_up_proj_bias")) return stored;
    return formats::renamed(stored, gpt_oss_renamings);
  }

 private:
  Tensor mlp(const Blocks& layer, std::int64_t /*index*/, const Tensor& h) const override {
    const Tensor logits = layer.linear("mlp.router", h, experts_.count, true);
    return experts_(layer / "mlp.experts", h, experts_.likeliest(logits));
  }

  Experts experts_;
};

}  // namespace

const FamilyType gpt_oss{"gpt_oss", read_as<GptOss>};

}  // namespace warploom::decoder
