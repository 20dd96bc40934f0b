#include <algorithm>
#include <limits>

#include "media/image/codecs.h"

namespace warploom::media {
namespace {

template <typename Sample>
void divide(std::span<Sample> rgba) {
  constexpr std::uint32_t full = std::numeric_limits<Sample>::max();
  for (std::size_t i = 0; i < rgba.size(); ++i) {
    const std::uint32_t alpha = rgba[i | 3];
    if (i % 4 == 3 || alpha == 0) continue;
    rgba[i] = static_cast<Sample>(std::min((rgba[i] * full + alpha / 2) / alpha, full));
  }
}

}  // namespace

void StoredImage::round_deep_samples() {
  std::ranges::transform(deep, image.mutable_pixels().begin(), [](std::uint16_t sample) {
    return static_cast<std::uint8_t>((sample + 128) / 257);
  });
}

void StoredImage::divide_by_alpha() {
  divide(image.mutable_pixels());
  divide(std::span(deep));
}

}  // namespace warploom::media
