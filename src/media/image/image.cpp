#include "warploom/image.h"

#include <limits>

#include "base/fail.h"

namespace warploom {
namespace {

Shape checked(Shape shape) {
  const auto is_side = [](std::int64_t n) {
    return n >= 1 && n <= std::numeric_limits<int>::max();
  };
  if (shape.size() != 3 || !is_side(shape[0]) || !is_side(shape[1]) || shape[2] < 1 ||
      shape[2] > 4) {
    reject("an image is [height, width, 1 to 4 channels] with at least one pixel, not {}",
           to_string(shape));
  }
  return shape;
}

}  // namespace

Image::Image(int width, int height, int channels)
    : array_(DType::u8, checked({height, width, channels})) {}

Image::Image(Array pixels) : array_(std::move(pixels)) {
  checked(array_.shape());
  if (array_.dtype() != DType::u8) reject("an image holds u8, not {}", to_string(array_.dtype()));
}

Image to_rgb(const Image& image) {
  if (image.channels() == 3) return image;
  Image rgb(image.width(), image.height());
  const int channels = image.channels(), colour_step = channels == 4 ? 1 : 0;
  const bool has_alpha = image.has_alpha();
  const std::uint8_t* in = image.pixels().data();
  const auto out = rgb.mutable_pixels();
  for (std::size_t i = 0; i < out.size(); i += 3, in += channels) {
    const int alpha = has_alpha ? in[channels - 1] : 255;
    for (int c = 0; c < 3; ++c) {
      out[i + c] =
          static_cast<std::uint8_t>((in[c * colour_step] * alpha + 127) / 255 + 255 - alpha);
    }
  }
  return rgb;
}

}  // namespace warploom
