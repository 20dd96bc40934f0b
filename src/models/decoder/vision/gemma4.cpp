// An image keeps its shape, and is resized to fill a budget of tokens.

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "generate/job.h"
#include "models/decoder/vision/blocks.h"

namespace warploom::decoder {
namespace {

class Gemma4Images : public PatchEncoder {
 public:
  std::string_view placeholder() const final { return "<|image|>"; }
  std::string spell(const Image& image) const final {
    return fmt::format("<|image>{}<image|>", placeholders(tokens_of(image)));
  }

 protected:
  Gemma4Images(const VisionSource& source, const VisionTarget& target, std::int64_t patch_size,
               std::int64_t merged)
      : PatchEncoder({source.preprocessing, R"({"resample": 3, "do_normalize": false})"},
                     patch_size, merged, target),
        epsilon_(source.config.object("vision_config").number("rms_norm_eps", 1e-6)),
        is_converted_(source.is_converted),
        projection_(source.weights / projection_name(source.weights)),
        budget_(static_cast<int>(
            read_size(source.preprocessing, "max_soft_tokens", 280, generate::longest_span))),
        text_width_(target.text.width) {
    // An image's tokens have the id 0, and with it their embeddings for each layer.
    const Config text = object_or_empty(source.config, "text_config");
    refuse_if(
        text.integer("hidden_size_per_layer_input", 0) != 0 && text.integer("pad_token_id", 0) != 0,
        text, "pad_token_id other than 0");
  }

  /// `tables` [2, places, width] are for the column and for the row.
  static Tensor learned_positions(const Tensor& tables, const Tensor& places) {
    const auto of_axis = [&](std::int64_t i) {
      return gather(reshape(slice(tables, 0, i, i + 1), {tables.dim(1), -1}),
                    reshape(slice(places, -1, 1 - i, 2 - i), {-1}));
    };
    return of_axis(0) + of_axis(1);
  }

  /// The language model scales all embeddings, and these are to arrive as they are.
  Tensor project(const Tensor& tokens) const {
    return Linear(projection_, tokens.size(-1), text_width_,
                  false)(rms_norm(tokens, {}, epsilon_)) /
           std::sqrt(text_width_);
  }

  double epsilon_;
  bool is_converted_;

 private:
  static std::string projection_name(const Weights& weights) {
    const std::string nested = "embed_vision.multimodal_embedder.embedding_projection";
    const std::string name =
        scope_holding(weights, nested + ".weight") ? nested : "embed_vision.embedding_projection";
    return (vision_scope(weights, name + ".weight") / name).scope();
  }

  ImageSize grid_of(const Image& image) const final {
    const int width = image.width(), height = image.height();
    const auto side = static_cast<double>(token_side());
    const double factor = std::sqrt(budget_ * side * side / (static_cast<double>(width) * height));
    const auto across = static_cast<int>(factor * width / side),
               down = static_cast<int>(factor * height / side);
    if (down == 0) return {std::min(width / height, budget_), 1};
    return across == 0 ? ImageSize{1, std::min(height / width, budget_)} : ImageSize{across, down};
  }

  Weights projection_;
  int budget_;
  std::int64_t text_width_;
};

std::int64_t patch_size_in(const VisionSource& source) {
  return read_size(source.config.object("vision_config"), "patch_size", 16, 256);
}

std::int64_t merged_in(const VisionSource& source) {
  return read_size(source.config.object("vision_config"), "pooling_kernel_size", 3, 16);
}

/// A transformer with the layers of the language model, whose patches are then averaged.
class Gemma4Vision final : public Gemma4Images {
 public:
  Gemma4Vision(const VisionSource& source, const VisionTarget& target)
      : Gemma4Vision(source, source.config.object("vision_config"), target) {}

 private:
  Gemma4Vision(const VisionSource& source, const Config& config, const VisionTarget& target)
      : Gemma4Images(source, target, patch_size_in(source), merged_in(source)),
        w_(vision_scope(source.weights, "patch_embedder.input_proj.weight")),
        width_(read_size(config, "hidden_size", 768)),
        mlp_width_(read_size(config, "intermediate_size", 3072)),
        layers_(read_size(config, "num_hidden_layers", 16, max_layers)),
        heads_(read_size(config, "num_attention_heads", 12)),
        kv_heads_(read_size(config, "num_key_value_heads", 12)),
        head_width_(read_size(config, "head_dim", 64)),
        table_size_(read_size(config, "position_embedding_size", 10240)),
        clips_(config.boolean("use_clipped_linears", false)),
        standardises_(config.boolean("standardize", false)),
        activation_(activation_named(config.string("hidden_activation", "gelu_pytorch_tanh"))),
        base_(object_or_empty(config, "rope_parameters").number("rope_theta", 100)) {}

  Tensor linear(const Weights& w, const Tensor& x, std::int64_t out) const {
    const auto clipped = [&](const Tensor& y, const std::string& side) {
      return clips_ ? minimum(maximum(y, w.tensor(side + "_min")), w.tensor(side + "_max")) : y;
    };
    return clipped(
        Linear(is_converted_ ? w : w / "linear", x.size(-1), out, false)(clipped(x, "input")),
        "output");
  }

  Tensor layer(const Weights& w, const Tensor& stream, const Rotary& rotate) const {
    const auto norm = [&](const char* name, const Tensor& y) {
      return RmsNorm(w / name, y.size(-1), epsilon_)(y);
    };
    const Tensor h = norm("input_layernorm", stream);
    const auto heads = [&](const char* name, std::int64_t count) {
      return split_heads(linear(w / name, h, count * head_width_), count);
    };
    // Half of a head turns with the column, and half with the row.
    const auto placed = [&](const Tensor& y) {
      return reshape(rotate(reshape(y, {1, y.dim(1), y.dim(2), 2, -1})), y.dims());
    };
    const Tensor mixed =
        attention(placed(norm("self_attn.q_norm", heads("self_attn.q_proj", heads_))),
                  placed(norm("self_attn.k_norm", heads("self_attn.k_proj", kv_heads_))),
                  rms_norm(heads("self_attn.v_proj", kv_heads_), {}, epsilon_), {.scale = 1});
    const Tensor x = stream + norm("post_attention_layernorm",
                                   linear(w / "self_attn.o_proj", merge_heads(mixed), width_));
    const Tensor g = norm("pre_feedforward_layernorm", x);
    const Tensor inner = activation_(linear(w / "mlp.gate_proj", g, mlp_width_)) *
                         linear(w / "mlp.up_proj", g, mlp_width_);
    return x + norm("post_feedforward_layernorm", linear(w / "mlp.down_proj", inner, width_));
  }

  Tensor features(const Tensor& pixels, const Tensor& places) const override {
    const std::int64_t side = pixels.size(2);
    const Tensor filter =
        w_.tensor("patch_embedder.input_proj.weight",
                  is_converted_ ? Shape{width_, 3, side, side} : Shape{width_, 3 * side * side});
    const Tensor tables =
        w_.tensor("patch_embedder.position_embedding_table", {2, table_size_, width_});
    Tensor x = warploom::linear(flattened(2 * (pixels - 0.5), is_converted_),
                                reshape(filter, {width_, -1})) +
               learned_positions(tables, places);
    const Tensor angles = axial_angles(flip(reshape(places, {-1, 2}), 1), head_width_, base_);
    for (std::int64_t i = 0; i < layers_; ++i)
      x = layer(w_ / "encoder.layers" / i, x, {cos(angles), sin(angles)});
    x = mean(reshape(x, {pixels.dim(0), pixels.dim(1), width_}), {1}) * std::sqrt(width_);
    return project(standardises_
                       ? (x - w_.tensor("std_bias", {width_})) * w_.tensor("std_scale", {width_})
                       : x);
  }

  Weights w_;
  std::int64_t width_, mlp_width_, layers_, heads_, kv_heads_, head_width_, table_size_;
  bool clips_, standardises_;
  Activation activation_;
  double base_;
};

/// It has no transformer: a token is one linear of its pixels.
class Gemma4UnifiedVision final : public Gemma4Images {
 public:
  Gemma4UnifiedVision(const VisionSource& source, const VisionTarget& target)
      : Gemma4Images(source, target, patch_size_in(source) * merged_in(source), 1),
        w_(vision_scope(source.weights, "patch_dense.weight")),
        width_(read_size(source.config.object("vision_config"), "mm_embed_dim", 3840)),
        table_size_(read_size(source.config.object("vision_config"), "mm_posemb_size", 1120)) {}

 private:
  Tensor features(const Tensor& pixels, const Tensor& places) const override {
    const auto norm = [&](const char* name, const Tensor& y) {
      return LayerNorm(w_ / name, y.size(-1), 1e-5)(y);
    };
    const Tensor flat = reshape(flattened(pixels, is_converted_), {pixels.dim(0), -1});
    const Tensor x = Linear(w_ / "patch_dense", flat.size(1), width_)(norm("patch_ln1", flat));
    const Tensor tables =
        is_converted_ ? w_.tensor("pos_embedding", {2, table_size_, width_})
                      : swap_axes(w_.tensor("pos_embedding", {table_size_, 2, width_}), 0, 1);
    return project(norm("pos_norm", norm("patch_ln2", x) + learned_positions(tables, places)));
  }

  Weights w_;
  std::int64_t width_, table_size_;
};

}  // namespace

const VisionType gemma4_vision{"gemma4", open_encoder<Gemma4Vision>};
const VisionType gemma4_unified_vision{"gemma4", open_encoder<Gemma4UnifiedVision>};

}  // namespace warploom::decoder
