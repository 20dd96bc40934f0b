#include "models/decoder/families/families.h"

namespace warploom::decoder {
namespace {

void read_qwen(const Config& config, std::int64_t head_width, DecoderConfig& c) {
  read_sizes(config, {151936, 4096, 22016, 32, 32, 32, head_width, 32768}, c);
  read_one_rope(config, c);
  if (!config.boolean("use_sliding_window", false)) return;
  const std::int64_t first = config.integer("max_window_layers", 28);
  assign_windows(config, c, read_window(config, 4096), [&](std::int64_t i) { return i >= first; });
}

class Qwen2 final : public Family {
 public:
  Qwen2(const Config& config, DecoderConfig& c) {
    read_qwen(config, 0, c);
    qkv_bias_ = true;
  }
};

class Qwen3 final : public Family {
 public:
  Qwen3(const Config& config, DecoderConfig& c) {
    read_qwen(config, 128, c);
    qkv_bias_ = output_bias_ = config.boolean("attention_bias", false);
  }

 private:
  void place(const Layer& layer, Tensor& queries, Tensor& keys) const override {
    queries = layer.rotate(layer.norm("self_attn.q_norm", queries));
    keys = layer.rotate(layer.norm("self_attn.k_norm", keys));
  }
};

}  // namespace

const FamilyType qwen2{"qwen2", read_as<Qwen2>};
const FamilyType qwen3{"qwen3", read_as<Qwen3>};

}  // namespace warploom::decoder
