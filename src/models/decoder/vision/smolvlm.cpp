// An image is enlarged and cut into square tiles. Those, and then the whole at a tile's size, each
// become a fixed number of tokens.

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "models/decoder/vision/blocks.h"
#include "models/decoder/vision/siglip.h"

namespace warploom::decoder {
namespace {

constexpr int longest_side = 4096;

class SmolVlm final : public ImageEncoder {
 public:
  SmolVlm(const VisionSource& source, const VisionTarget& target)
      : tower_(source.config.object("vision_config"), {1152, 16, 32}),
        preprocessor_(source.preprocessing,
                      R"({"resample": 1, "image_mean": [0.5], "image_std": [0.5]})"),
        side_(static_cast<int>(tower_.image_size)),
        merged_(read_size(source.config, "scale_factor", 2, tower_.patches_across())),
        text_width_(target.text.width),
        longest_(static_cast<int>(read_size(object_or_empty(source.preprocessing, "size"),
                                            "longest_edge", 1456, longest_side))),
        splits_(source.preprocessing.boolean("do_image_splitting", true)),
        function_([graph = graph_of(source.weights)] { return graph; }, target.device,
                  target.options) {
    const Config& settings = source.preprocessing;
    if (object_or_empty(settings, "max_image_size").integer("longest_edge", 364) != side_) {
      fail(ErrorKind::bad_data, "{}: 'max_image_size' is not the {} pixels that the encoder takes",
           settings.origin(), side_);
    }
  }

  std::string_view placeholder() const override { return "<image>"; }

  std::string spell(const Image& image) const override {
    const std::string rows = placeholders(tile_tokens());
    const ImageSize tiles = tiles_of(image);
    std::string text;
    for (int row = 1; row <= tiles.height; ++row) {
      for (int column = 1; column <= tiles.width; ++column) {
        text += fmt::format("<fake_token_around_image><row_{}_col_{}>{}", row, column, rows);
      }
      text += row == tiles.height ? "\n\n" : "\n";
    }
    return fmt::format("{0}{1}<global-img>{2}{1}", text, "<fake_token_around_image>", rows);
  }

  std::optional<Array> encode(const Image& image, const std::function<bool()>& cancelled) override {
    const ImageSize tiles = tiles_of(image);
    Image whole = preprocessor_.resized(image, enlarged(image));
    if (tiles.width > 0)
      whole = preprocessor_.resized(whole, {tiles.width * side_, tiles.height * side_});
    const int count = tiles.width * tiles.height;
    Array features(DType::f32, {(count + 1) * tile_tokens(), text_width_});
    auto next = features.mutable_values<float>().begin();
    for (int i = 0; i <= count; ++i) {
      if (cancelled && cancelled()) return std::nullopt;
      const Image tile = i < count ? tile_at(whole, i / tiles.width, i % tiles.width)
                                   : preprocessor_.resized(whole, {side_, side_});
      const Array own = function_()({{"pixels", tile.array()}}).at("features");
      next = std::ranges::copy(own.values<float>(), next).out;
    }
    return features;
  }

 private:
  std::int64_t tokens_across() const { return tower_.patches_across() / merged_; }
  std::int64_t tile_tokens() const { return tokens_across() * tokens_across(); }

  /// The shorter side is rounded up to an even length.
  ImageSize enlarged(const Image& image) const {
    const double aspect = static_cast<double>(image.width()) / image.height();
    const auto shorter = [](double length) {
      return std::max(static_cast<int>(round_up(static_cast<std::int64_t>(length), 2)), 1);
    };
    return aspect >= 1 ? ImageSize{longest_, shorter(longest_ / aspect)}
                       : ImageSize{shorter(longest_ * aspect), longest_};
  }

  /// Across and down; zeros if the whole is enough.
  ImageSize tiles_of(const Image& image) const {
    const auto [width, height] = enlarged(image);
    const double aspect = static_cast<double>(width) / height;
    const auto covering = [&](double length) {
      return std::max(static_cast<int>(ceil_div(static_cast<std::int64_t>(length), side_)), 1);
    };
    const int most = covering(std::max(width, height));
    if (!splits_ || most == 1) return {0, 0};
    return aspect >= 1 ? ImageSize{most, covering(most * side_ / aspect)}
                       : ImageSize{covering(most * side_ * aspect), most};
  }

  Image tile_at(const Image& whole, std::int64_t row, std::int64_t column) const {
    Image tile(side_, side_);
    const std::int64_t line = std::int64_t{3} * side_;
    for (std::int64_t y = 0; y < side_; ++y) {
      const auto from =
          whole.pixels().subspan((row * side_ + y) * 3 * whole.width() + column * line, line);
      std::ranges::copy(from, tile.mutable_pixels().begin() + y * line);
    }
    return tile;
  }

  Graph graph_of(const Weights& weights) const {
    const Tensor bytes = input("pixels", DType::u8, {side_, side_, 3});
    const Tensor patches = tower_(weights, preprocessor_.normalised(bytes));
    // Each square of neighbouring patches becomes one token.
    const Tensor squares =
        reshape(patches, {tokens_across(), merged_, tokens_across(), merged_ * tower_.width});
    const Tensor tokens = reshape(swap_axes(squares, 1, 2), {tile_tokens(), -1});
    const Linear project(weights / "model.connector.modality_projection.proj", tokens.size(1),
                         text_width_, false);
    return Graph().output("features", project(tokens));
  }

  Siglip tower_;
  Preprocessor preprocessor_;
  int side_;             ///< Of a tile.
  std::int64_t merged_;  ///< The patches across one token.
  std::int64_t text_width_;
  int longest_;  ///< The longer side of an enlarged image.
  bool splits_;
  Functions<> function_;
};

}  // namespace

const VisionType smolvlm_vision{"llama", open_encoder<SmolVlm>};

}  // namespace warploom::decoder
