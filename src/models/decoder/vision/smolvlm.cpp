// An image is enlarged and cut into square tiles. Those, and then the whole at a tile's size, each
// become a fixed number of tokens.

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "models/common/functions.h"
#include "models/common/loading.h"
#include "models/decoder/vision/image_encoder.h"
#include "models/decoder/vision/siglip.h"

namespace warploom::decoder {
namespace {

constexpr int longest_side = 4096, pillow_lanczos = 1;

struct Size {
  int width, height;
};

Config read_preprocessing(const Checkpoint& checkpoint) {
  const std::optional<Config> both = checkpoint.optional_config("processor_config.json");
  return both && both->contains("image_processor") ? both->object("image_processor")
                                                   : checkpoint.config("preprocessor_config.json");
}

Image resized(const Image& image, Size size) {
  return resize(image, size.width, size.height, ResizeFilter::lanczos);
}

class SmolVlm final : public ImageEncoder {
 public:
  SmolVlm(const Checkpoint& checkpoint, std::int64_t text_width, const Device& device,
          const CompileOptions& options)
      : SmolVlm(checkpoint.config(), read_preprocessing(checkpoint), checkpoint.weights(),
                text_width, device, options) {}

  TokenId placeholder() const override { return placeholder_; }

  std::string spell(const Image& image) const override {
    std::string rows;
    for (std::int64_t i = 0; i < tile_tokens(); ++i) rows += "<image>";
    const Size tiles = tiles_of(image);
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
    const Size tiles = tiles_of(image);
    Image whole = resized(to_rgb(image), enlarged(image));
    if (tiles.width > 0) whole = resized(whole, {tiles.width * side_, tiles.height * side_});
    const int count = tiles.width * tiles.height;
    Array features(DType::f32, {(count + 1) * tile_tokens(), text_width_});
    auto next = features.mutable_values<float>().begin();
    for (int i = 0; i <= count; ++i) {
      if (cancelled && cancelled()) return std::nullopt;
      const Image tile = i < count ? tile_at(whole, i / tiles.width, i % tiles.width)
                                   : resized(whole, {side_, side_});
      const Array own = function_()({{"pixels", tile.array()}}).at("features");
      next = std::ranges::copy(own.values<float>(), next).out;
    }
    return features;
  }

 private:
  SmolVlm(const Config& config, const Config& settings, const Weights& weights,
          std::int64_t text_width, const Device& device, const CompileOptions& options)
      : tower_(config.object("vision_config")),
        side_(static_cast<int>(tower_.image_size)),
        merged_(read_size(config, "scale_factor", 2, tower_.patches_across())),
        text_width_(text_width),
        placeholder_(static_cast<TokenId>(read_size(config, "image_token_id", 128257))),
        longest_(static_cast<int>(
            read_size(object_or_empty(settings, "size"), "longest_edge", 1456, longest_side))),
        splits_(settings.boolean("do_image_splitting", true)),
        function_([graph = graph_of(settings, weights)] { return graph; }, device, options) {
    refuse_if(settings.integer("resample", pillow_lanczos) != pillow_lanczos, settings, "resample");
    for (const char* step : {"do_resize", "do_rescale", "do_normalize"}) {
      refuse_if(!settings.boolean(step, true), settings, fmt::format("{}: false", step));
    }
    if (object_or_empty(settings, "max_image_size").integer("longest_edge", 364) != side_) {
      fail(ErrorKind::bad_data, "{}: 'max_image_size' is not the {} pixels that the encoder takes",
           settings.origin(), side_);
    }
  }

  std::int64_t tokens_across() const { return tower_.patches_across() / merged_; }
  std::int64_t tile_tokens() const { return tokens_across() * tokens_across(); }

  /// The shorter side is rounded up to an even length.
  Size enlarged(const Image& image) const {
    const double aspect = static_cast<double>(image.width()) / image.height();
    const auto shorter = [](double length) {
      return std::max(static_cast<int>(round_up(static_cast<std::int64_t>(length), 2)), 1);
    };
    return aspect >= 1 ? Size{longest_, shorter(longest_ / aspect)}
                       : Size{shorter(longest_ * aspect), longest_};
  }

  /// Across and down; zeros if the whole is enough.
  Size tiles_of(const Image& image) const {
    const auto [width, height] = enlarged(image);
    const double aspect = static_cast<double>(width) / height;
    const auto covering = [&](double length) {
      return std::max(static_cast<int>(ceil_div(static_cast<std::int64_t>(length), side_)), 1);
    };
    const int most = covering(std::max(width, height));
    if (!splits_ || most == 1) return {0, 0};
    return aspect >= 1 ? Size{most, covering(most * side_ / aspect)}
                       : Size{covering(most * side_ * aspect), most};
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

  Graph graph_of(const Config& settings, const Weights& weights) const {
    const auto by_channel = [&](std::string_view key) {
      const std::vector<double> values =
          settings.contains(key) ? settings.numbers(key) : std::vector{0.5};
      return cast(constant(Array({std::ssize(values)}, values)), DType::f32);
    };
    const Tensor bytes = input("pixels", DType::u8, {side_, side_, 3});
    const Tensor scaled = cast(bytes, DType::f32) * settings.number("rescale_factor", 1.0 / 255);
    const Tensor pixels = (scaled - by_channel("image_mean")) / by_channel("image_std");
    const Tensor patches =
        tower_(weights / "model.vision_model", unsqueeze(transpose(pixels, {2, 0, 1}), 0));
    // Each square of neighbouring patches becomes one token.
    const Tensor squares =
        reshape(patches, {tokens_across(), merged_, tokens_across(), merged_ * tower_.width});
    const Tensor tokens = reshape(swap_axes(squares, 1, 2), {tile_tokens(), -1});
    const Linear project(weights / "model.connector.modality_projection.proj", tokens.size(1),
                         text_width_, false);
    return Graph().output("features", project(tokens));
  }

  Siglip tower_;
  int side_;             ///< Of a tile.
  std::int64_t merged_;  ///< The patches across one token.
  std::int64_t text_width_;
  TokenId placeholder_;
  int longest_;  ///< The longer side of an enlarged image.
  bool splits_;
  Functions<> function_;
};

}  // namespace

std::unique_ptr<ImageEncoder> open_smolvlm(const Checkpoint& checkpoint, std::int64_t text_width,
                                           const Device& device, const CompileOptions& options) {
  return std::make_unique<SmolVlm>(checkpoint, text_width, device, options);
}

}  // namespace warploom::decoder
