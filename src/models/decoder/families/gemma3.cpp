#include <cmath>

#include "models/decoder/families/gemma.h"
#include "models/decoder/rope.h"

namespace warploom::decoder {
namespace {

class Gemma3 final : public Gemma {
 public:
  Gemma3(const Config& config, DecoderConfig& c)
      : Gemma(config, {262208, 2304, 9216, 26, 8, 4, 256, 131072, 1e-6, true}, 4096, c) {
    c.gain_offset = config.boolean("norm_offset_applied", false) ? 0 : 1;
    c.attention_scale = 1 / std::sqrt(read_size(config, "query_pre_attn_scalar", 256));
    c.is_causal = !config.boolean("use_bidirectional_attention", false);
    for (DecoderConfig::Layer& layer : c.layers) layer.sees_whole_images = true;

    const Config full =
        object_or_empty(object_or_empty(config, "rope_parameters"), "full_attention");
    const Config scaling = object_or_empty(config, "rope_scaling");
    refuse_if(full.number("partial_rotary_factor", config.number("partial_rotary_factor", 1)) != 1,
              config, "partial_rotary_factor");
    c.ropes[""] = read_rope(scaling.keys().empty() ? full : scaling,
                            full.number("rope_theta", config.number("rope_theta", 1e6)),
                            c.head_width, c.positions);
  }

 private:
  void place(const Layer& layer, Tensor& queries, Tensor& keys) const override {
    queries = layer.rotate(layer.norm("self_attn.q_norm", queries));
    keys = layer.rotate(layer.norm("self_attn.k_norm", keys));
  }
};

}  // namespace

const FamilyType gemma3{"gemma3_text", read_as<Gemma3>};

}  // namespace warploom::decoder
