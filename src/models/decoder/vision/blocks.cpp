#include "models/decoder/vision/blocks.h"

#include <algorithm>
#include <array>

#include "base/fail.h"

namespace warploom::decoder {
namespace {

/// By Pillow's numbers for them.
ResizeFilter filter_of(const Config& settings, std::int64_t usual) {
  constexpr std::array filters{ResizeFilter::lanczos, ResizeFilter::bilinear,
                               ResizeFilter::bicubic};
  const std::int64_t number = settings.integer("resample", usual);
  refuse_if(number < 1 || number > std::ssize(filters), settings,
            fmt::format("resample: {}", number));
  return filters[number - 1];
}

}  // namespace

Preprocessor::Preprocessor(const Config& settings, std::string_view usual)
    : factor_(settings.number("rescale_factor", 1.0 / 255)) {
  const Config defaults = Config::parse(usual);
  filter_ = filter_of(settings, defaults.integer("resample"));
  for (const char* step : {"do_resize", "do_rescale"}) {
    refuse_if(!settings.boolean(step, true), settings, fmt::format("{}: false", step));
  }
  if (!settings.boolean("do_normalize", defaults.boolean("do_normalize", true))) return;
  const auto read = [&](const char* key, std::vector<double>& values) {
    const Config& source = settings.contains(key) ? settings : defaults;
    if (source.contains(key)) values = source.numbers(key);
    if (values.size() != 1 && values.size() != 3) {
      fail(ErrorKind::bad_data, "{}: '{}' must have a number for each of 3 channels",
           settings.origin(), key);
    }
  };
  read("image_mean", mean_);
  read("image_std", deviation_);
}

Tensor Preprocessor::normalised(const Tensor& bytes) const {
  const auto by_channel = [](const std::vector<double>& values) {
    return cast(constant(Array({std::ssize(values)}, values)), DType::f32);
  };
  return (cast(bytes, DType::f32) * factor_ - by_channel(mean_)) / by_channel(deviation_);
}

Weights vision_scope(const Weights& weights, const std::string& name) {
  const std::optional<Weights> scope = scope_holding(weights, name);
  if (!scope) {
    fail(ErrorKind::bad_data, "the weights lack their image encoder: no name ends in '{}'", name);
  }
  return *scope;
}

PatchEncoder::PatchEncoder(Preprocessor preprocessor, std::int64_t patch_size, std::int64_t merged,
                           const VisionTarget& target)
    : preprocessor_(std::move(preprocessor)),
      patch_size_(patch_size),
      merged_(merged),
      function_([this] { return graph(); }, target.device, target.options) {}

std::int64_t PatchEncoder::tokens_of(const Image& image) const {
  const auto [across, down] = grid_of(image);
  return std::int64_t{across} * down;
}

Graph PatchEncoder::graph() const {
  const Dim tokens("tokens"), each = merged_ * merged_;
  const Tensor bytes = input("pixels", DType::u8, {tokens, each, patch_size_, patch_size_, 3});
  const Tensor places = input("places", DType::i32, {tokens, each, 2});
  return Graph().output("features", features(preprocessor_.normalised(bytes), places));
}

std::optional<Array> PatchEncoder::encode(const Image& image,
                                          const std::function<bool()>& cancelled) {
  if (cancelled && cancelled()) return std::nullopt;
  const auto [across, down] = grid_of(image);
  const auto side = static_cast<int>(token_side());
  const Image whole = preprocessor_.resized(image, {across * side, down * side});
  const std::int64_t tokens = std::int64_t{across} * down, each = merged_ * merged_;
  Array pixels(DType::u8, {tokens, each, patch_size_, patch_size_, 3});
  Array places(DType::i32, {tokens, each, 2});
  auto next_pixel = pixels.mutable_values<std::uint8_t>().begin();
  auto next_place = places.mutable_values<std::int32_t>().begin();
  for (std::int64_t patch = 0; patch < tokens * each; ++patch) {
    const std::int64_t row = patch / each / across * merged_ + patch % each / merged_;
    const std::int64_t column = patch / each % across * merged_ + patch % merged_;
    *next_place++ = static_cast<std::int32_t>(row);
    *next_place++ = static_cast<std::int32_t>(column);
    for (std::int64_t y = row * patch_size_; y < (row + 1) * patch_size_; ++y) {
      const auto line =
          whole.pixels().subspan(3 * (y * whole.width() + column * patch_size_), 3 * patch_size_);
      next_pixel = std::ranges::copy(line, next_pixel).out;
    }
  }
  return function_()({{"pixels", pixels}, {"places", places}}).at("features");
}

Tensor PatchEncoder::flattened(const Tensor& pixels, bool channels_first) {
  return reshape(channels_first ? transpose(pixels, {0, 1, 4, 2, 3}) : pixels,
                 {1, pixels.dim(0) * pixels.dim(1), -1});
}

Tensor PatchEncoder::axial_angles(const Tensor& places, std::int64_t head_width, double base) {
  const std::vector<float> frequencies = rope_frequencies(head_width / 2, base);
  return cast(unsqueeze(places, -1), DType::f32) *
         constant(Array({std::ssize(frequencies)}, frequencies));
}

}  // namespace warploom::decoder
