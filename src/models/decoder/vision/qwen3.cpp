// Qwen3-VL and Qwen3.5. An image keeps its size, as far as that is within limits, and its tokens
// have positions on a grid. Qwen3-VL also hands over the features of a few earlier layers.

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "models/decoder/vision/blocks.h"

namespace warploom::decoder {
namespace {

constexpr double epsilon = 1e-6, most_elongated = 200;
constexpr std::string_view usual_preprocessing = R"({"resample": 3,
    "image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]})";

double read_area(const Config& settings, const char* key, const char* size_key,
                 std::int64_t usual) {
  constexpr std::int64_t most = 1 << 28;
  return static_cast<double>(read_size(
      settings, key, read_size(object_or_empty(settings, "size"), size_key, usual, most), most));
}

class Qwen3Vision final : public PatchEncoder {
 public:
  Qwen3Vision(const VisionSource& source, const VisionTarget& target)
      : Qwen3Vision(source, source.config.object("vision_config"), target) {}

  std::string_view placeholder() const override { return "<|image_pad|>"; }
  std::string spell(const Image& image) const override { return placeholders(tokens_of(image)); }

  std::int64_t positions(const Image& image) const override {
    const auto [across, down] = grid_of(image);
    return std::max(across, down);
  }

 private:
  Qwen3Vision(const VisionSource& source, const Config& config, const VisionTarget& target)
      : PatchEncoder({source.preprocessing, usual_preprocessing},
                     read_size(config, "patch_size", 16, 256),
                     read_size(config, "spatial_merge_size", 2, 16), target),
        w_(vision_scope(source.weights, "patch_embed.proj.weight")),
        is_converted_(source.is_converted),
        width_(read_size(config, "hidden_size", 1152)),
        mlp_width_(read_size(config, "intermediate_size", 4304)),
        layers_(read_size(config, "depth", 27, max_layers)),
        heads_(read_size(config, "num_heads", 16)),
        frames_(read_size(config, "temporal_patch_size", 2)),
        table_side_(std::llround(std::sqrt(read_size(config, "num_position_embeddings", 2304)))),
        text_width_(target.text.width),
        deepstack_(config.integers("deepstack_visual_indexes", {})),
        activation_(activation_named(config.string("hidden_act", "gelu_pytorch_tanh"))),
        base_(object_or_empty(config, "rope_parameters").number("rope_theta", 1e4)),
        least_area_(read_area(source.preprocessing, "min_pixels", "shortest_edge", 3136)),
        most_area_(read_area(source.preprocessing, "max_pixels", "longest_edge", 1003520)) {
    const bool has_more =
        !is_converted_ &&
        (w_ / "deepstack_merger_list" / std::ssize(deepstack_)).contains("norm.weight");
    const auto used =
        std::ranges::count_if(deepstack_, [&](std::int64_t i) { return i >= 0 && i < layers_; });
    if (!target.text.has_grid_positions() || used != target.text.deepstack_layers || has_more) {
      fail(ErrorKind::bad_data,
           "{} does not fit the language model in its deepstack layers or its M-RoPE",
           config.origin());
    }
  }

  ImageSize grid_of(const Image& image) const override {
    const double width = image.width(), height = image.height();
    const auto side = static_cast<double>(token_side());
    if (std::max(width, height) > most_elongated * std::min(width, height)) {
      reject(
          "the image is {} by {} pixels, and the model takes none with a side over {} times the "
          "other",
          width, height, most_elongated);
    }
    const double area = std::nearbyint(width / side) * std::nearbyint(height / side) * side * side;
    const auto tokens = [&](double length) {
      if (area > most_area_)
        return std::max(std::floor(length / std::sqrt(width * height / most_area_) / side), 1.0);
      if (area < least_area_)
        return std::ceil(length * std::sqrt(least_area_ / (width * height)) / side);
      return std::nearbyint(length / side);
    };
    return {static_cast<int>(tokens(width)), static_cast<int>(tokens(height))};
  }

  /// The filter spans a few frames of a video, and an image is each of them.
  Tensor embed(const Tensor& pixels) const {
    const Weights own = w_ / "patch_embed.proj";
    const std::int64_t side = pixels.size(2);
    const Shape frame{width_, 3, side, side};
    const Tensor filter = is_converted_
                              ? own.tensor("weight", frame) + own.tensor("weight.1", frame)
                              : sum(own.tensor("weight", {width_, 3, frames_, side, side}), {2});
    return linear(flattened(pixels, true), reshape(filter, {width_, -1}),
                  own.tensor("bias", {width_}));
  }

  /// The square table is stretched over the image, corner to corner.
  Tensor learned_positions(const Tensor& places) const {
    const Embedding table(w_ / "pos_embed", table_side_ * table_side_, width_);
    const Tensor at = cast(places * (table_side_ - 1), DType::f32) /
                      cast(maximum(max(places, {0}, true), 1), DType::f32);
    const auto tap = [&](int axis, int step) {
      const Tensor own = slice(at, 1, axis, axis + 1), near = floor(own) + step;
      return std::pair(reshape(minimum(cast(near, DType::i32), table_side_ - 1), {-1}),
                       1 - abs(own - near));
    };
    Tensor total;
    for (int corner = 0; corner < 4; ++corner) {
      const auto [row, row_share] = tap(0, corner / 2);
      const auto [column, column_share] = tap(1, corner % 2);
      const Tensor term = table(row * table_side_ + column) * (row_share * column_share);
      total = total ? total + term : term;
    }
    return total;
  }

  Tensor block(const Weights& w, const Tensor& stream, const Rotary& rotate) const {
    const Tensor all =
        Linear(w / "attn.qkv", width_, 3 * width_)(LayerNorm(w / "norm1", width_, epsilon)(stream));
    const auto part = [&](std::int64_t i) {
      return split_heads(slice(all, -1, i * width_, (i + 1) * width_), heads_);
    };
    const Tensor x =
        stream + Linear(w / "attn.proj", width_,
                        width_)(merge_heads(attention(rotate(part(0)), rotate(part(1)), part(2))));
    const Mlp mlp(w / "mlp", width_, mlp_width_, activation_, "linear_fc1", "linear_fc2");
    return x + mlp(LayerNorm(w / "norm2", width_, epsilon)(x));
  }

  /// The norm is over the last axis of x, which is that of a patch or of a token.
  Tensor merge(const Weights& w, const Tensor& x, const Dim& tokens) const {
    const Tensor h = reshape(LayerNorm(w / "norm", x.size(-1), epsilon)(x), {tokens, -1});
    return Linear(w / "linear_fc2", h.size(1),
                  text_width_)(gelu(Linear(w / "linear_fc1", h.size(1), h.size(1))(h)));
  }

  Tensor features(const Tensor& pixels, const Tensor& places) const override {
    const Dim& tokens = pixels.dim(0);
    const Tensor each = reshape(places, {-1, 2});
    const Tensor angles = reshape(axial_angles(each, width_ / heads_, base_), {each.dim(0), -1});
    Tensor x = embed(pixels) + learned_positions(each);
    std::vector<Tensor> parts;
    for (std::int64_t i = 0; i < layers_; ++i) {
      x = block(w_ / "blocks" / i, x, {cos(angles), sin(angles)});
      const auto found = std::ranges::find(deepstack_, i);
      if (found == deepstack_.end()) continue;
      const Weights merger =
          w_ / "deepstack_merger_list" / (is_converted_ ? i : found - deepstack_.begin());
      parts.push_back(merge(merger, reshape(x, {tokens, -1}), tokens));
    }
    parts.insert(parts.begin(), merge(w_ / "merger", x, tokens));
    const Tensor first_patches = cast(reshape(slice(places, 1, 0, 1), {tokens, 2}), DType::f32);
    parts.push_back(round(first_patches / (token_side() / pixels.size(2))));
    return concat(parts, 1);
  }

  Weights w_;
  bool is_converted_;
  std::int64_t width_, mlp_width_, layers_, heads_, frames_, table_side_, text_width_;
  std::vector<std::int64_t> deepstack_;  ///< The layers whose features are handed over too.
  Activation activation_;
  double base_, least_area_, most_area_;
};

}  // namespace

const VisionType qwen3_vision{"qwen3_", open_encoder<Qwen3Vision>};

}  // namespace warploom::decoder
