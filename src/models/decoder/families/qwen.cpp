#include <algorithm>
#include <array>

#include "formats/adapted_weights.h"
#include "models/decoder/experts.h"
#include "models/decoder/families/families.h"

namespace warploom::decoder {
namespace {

void read_qwen(const Config& config, const UsualSizes& usual, std::int64_t first_window,
               DecoderConfig& c) {
  read_sizes(config, usual, c);
  read_one_rope(config, c);
  if (!config.boolean("use_sliding_window", false)) return;
  assign_windows(config, c, read_window(config, 4096),
                 [&](std::int64_t i) { return i >= first_window; });
}

void read_dense(const Config& config, std::int64_t head_width, DecoderConfig& c) {
  read_qwen(config, {151936, 4096, 22016, 32, 32, 32, head_width, 32768},
            config.integer("max_window_layers", 28), c);
}

class Qwen2 final : public Family {
 public:
  Qwen2(const Config& config, DecoderConfig& c) {
    read_dense(config, 0, c);
    qkv_bias_ = true;
  }
};

class Qwen3 : public Family {
 public:
  Qwen3(const Config& config, DecoderConfig& c) : Qwen3(config) { read_dense(config, 128, c); }

 protected:
  explicit Qwen3(const Config& config) {
    qkv_bias_ = output_bias_ = config.boolean("attention_bias", false);
  }

 private:
  void place(const Layer& layer, Tensor& queries, Tensor& keys) const override {
    queries = layer.rotate(layer.norm("self_attn.q_norm", queries));
    keys = layer.rotate(layer.norm("self_attn.k_norm", keys));
  }
};

class Qwen3Moe : public Qwen3 {
 public:
  Qwen3Moe(const Config& config, DecoderConfig& c)
      : Qwen3Moe(config, Experts{128, 8, 768}.read(config, {}, c),
                 config.boolean("norm_topk_prob", false)) {
    read_qwen(config, {151936, 2048, 6144, 24, 32, 4, 0, 32768}, 0, c);
  }

 protected:
  Qwen3Moe(const Config& config, Experts experts, bool normalises)
      : Qwen3(config),
        experts_(std::move(experts)),
        normalises_(normalises),
        period_(read_size(config, "decoder_sparse_step", 1)),
        dense_layers_(config.integers("mlp_only_layers", {})) {}

 private:
  Tensor mlp(const Blocks& layer, std::int64_t index, const Tensor& h) const override {
    if ((index + 1) % period_ != 0 || std::ranges::count(dense_layers_, index) != 0) {
      return Qwen3::mlp(layer, index, h);
    }
    const Tensor logits = layer.linear("mlp.gate", h, experts_.count);
    return experts_(layer / "mlp.experts", h, experts_.likeliest(logits, normalises_));
  }

  Experts experts_;
  bool normalises_;
  std::int64_t period_;
  std::vector<std::int64_t> dense_layers_;
};

void read_vl(const Config& config, const UsualSizes& usual, DecoderConfig& c) {
  read_sizes(config, usual, c);
  read_one_rope(config, c, 5e5);
  read_grid_pairs(config, c, {24, 20, 20});
}

class Qwen3Vl final : public Qwen3 {
 public:
  Qwen3Vl(const Config& config, DecoderConfig& c) : Qwen3(config) {
    read_vl(config, {151936, 4096, 22016, 32, 32, 32, 128, 128000}, c);
  }
};

class Qwen3VlMoe final : public Qwen3Moe {
 public:
  Qwen3VlMoe(const Config& config, DecoderConfig& c)
      : Qwen3Moe(config, Experts{60, 4, 1408}.read(config, {}, c), true) {
    read_vl(config, {151936, 2048, 5632, 24, 16, 16, 0, 128000}, c);
    width_ = c.width;
  }

  /// The published checkpoints have their experts as [inputs, outputs].
  Weights adapt(const Weights& stored) const override {
    const std::vector<std::string> names = stored.names();
    const auto down = std::ranges::find_if(
        names, [](const std::string& name) { return name.ends_with(".mlp.experts.down_proj"); });
    if (down == names.end()) return stored;
    const Shape shape = stored.type(*down).shape;
    if (shape.size() != 3 || shape[1] == width_) return stored;
    const std::string scope = down->substr(0, down->rfind("layers.")) + "layers.#.mlp.experts.";
    const std::string first = scope + "gate_up_proj", second = scope + "down_proj";
    return formats::renamed(
        stored, std::to_array<formats::Renaming>({{first, first, true}, {second, second, true}}));
  }

 private:
  std::int64_t width_ = 0;
};

}  // namespace

const FamilyType qwen2{"qwen2", read_as<Qwen2>};
const FamilyType qwen3{"qwen3", read_as<Qwen3>};
const FamilyType qwen3_moe{"qwen3_moe", read_as<Qwen3Moe>};
const FamilyType qwen3_vl{"qwen3_vl_text", read_as<Qwen3Vl>};
const FamilyType qwen3_vl_moe{"qwen3_vl_moe_text", read_as<Qwen3VlMoe>};

}  // namespace warploom::decoder
