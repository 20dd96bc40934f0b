#include "base/fail.h"
#include "models/decoder/families/families.h"

namespace warploom::decoder {
namespace {

/// Llama, but some layers have no RoPE.
class SmolLm3 final : public Family {
 public:
  SmolLm3(const Config& config, DecoderConfig& c) {
    read_sizes(config, {128256, 2048, 11008, 36, 16, 4, 0, 32768, 1e-6, true}, c);
    read_one_rope(config, c, 2e6);
    qkv_bias_ = output_bias_ = config.boolean("attention_bias", false);
    mlp_bias_ = config.boolean("mlp_bias", false);

    const std::int64_t period = read_size(config, "no_rope_layer_interval", 4);
    for (std::int64_t i = 0; i < std::ssize(c.layers); ++i) has_rope_.push_back((i + 1) % period);
    has_rope_ = config.integers("no_rope_layers", has_rope_);  // Despite its name.
    if (has_rope_.size() < c.layers.size()) {
      fail(ErrorKind::bad_data, "{}: 'no_rope_layers' has {} entries for {} layers",
           config.origin(), has_rope_.size(), c.layers.size());
    }
    const bool slides = config.boolean("use_sliding_window", false);
    assign_windows(config, c, read_window(config, 0),
                   [&](std::int64_t i) { return slides && has_rope_[i] == 0; });
  }

 private:
  void place(const Layer& layer, Tensor& queries, Tensor& keys) const override {
    if (has_rope_[layer.index] != 0) Family::place(layer, queries, keys);
  }

  std::vector<std::int64_t> has_rope_;
};

}  // namespace

const FamilyType smollm3{"smollm3", read_as<SmolLm3>};

}  // namespace warploom::decoder
