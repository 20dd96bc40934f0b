// Both references filter one axis and then the other, in fixed point, and round to bytes between.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <vector>

#include "warploom/image.h"

namespace warploom {
namespace {

double sinc(double x) {
  return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi);
}

double reach_of(ResizeFilter filter) { return filter == ResizeFilter::lanczos ? 3 : 1; }

double response(ResizeFilter filter, double x) {
  if (std::abs(x) >= reach_of(filter)) return 0;
  return filter == ResizeFilter::lanczos ? sinc(x) * sinc(x / 3) : 1 - std::abs(x);
}

/// Pillow's weights have 22 bits after the point; PyTorch's have as many as fit in an int16.
int fraction_bits(ResizeFilter filter, double largest_weight) {
  int bits = 22;
  while (filter == ResizeFilter::bilinear && std::ldexp(largest_weight, bits) + 0.5 >= 1 << 15)
    --bits;
  return bits;
}

/// For each place along one axis of the result, the run of source places that it sums.
struct Taps {
  Taps(int from, int to, ResizeFilter filter) : first(to), count(to) {
    const double scale = static_cast<double>(from) / to;
    const double stretch = std::max(scale, 1.0), reach = reach_of(filter) * stretch;
    stride = 2 * static_cast<std::size_t>(std::ceil(reach)) + 1;
    std::vector<double> exact(to * stride);
    for (int i = 0; i < to; ++i) {
      const double centre = (i + 0.5) * scale;
      first[i] = static_cast<int>(std::max(centre - reach + 0.5, 0.0));
      count[i] = static_cast<int>(std::min<double>(centre + reach + 0.5, from)) - first[i];
      double* row = &exact[i * stride];
      double total = 0;
      for (int k = 0; k < count[i]; ++k) {
        total += row[k] = response(filter, (k + first[i] - centre + 0.5) * (1 / stretch));
      }
      for (int k = 0; k < count[i]; ++k) row[k] /= total;
    }
    bits = fraction_bits(filter, std::ranges::max(exact));
    for (const double weight : exact) weights.push_back(std::lround(std::ldexp(weight, bits)));
  }

  std::vector<int> first, count;
  std::vector<std::int32_t> weights;
  std::size_t stride = 0;
  int bits = 0;
};

std::uint8_t to_byte(std::int32_t sum, int bits) {
  return static_cast<std::uint8_t>(std::clamp((sum + (1 << (bits - 1))) >> bits, 0, 255));
}

/// Sums `Lanes` neighbouring bytes over the taps of one place. The fixed count lets it vectorise.
template <std::size_t Lanes>
void filter_place(const std::uint8_t* in, std::size_t step, const Taps& taps, int place,
                  std::uint8_t* __restrict out) {
  const std::int32_t* weights = &taps.weights[place * taps.stride];
  const int count = taps.count[place], bits = taps.bits;
  in += taps.first[place] * step;
  std::array<std::int32_t, Lanes> sums{};
  for (int k = 0; k < count; ++k, in += step) {
#pragma GCC unroll 4
    for (std::size_t lane = 0; lane < Lanes; ++lane) sums[lane] += weights[k] * in[lane];
  }
#pragma GCC unroll 4
  for (std::size_t lane = 0; lane < Lanes; ++lane) out[lane] = to_byte(sums[lane], bits);
}

template <std::size_t Channels>
void filter_row(const std::uint8_t* in, const Taps& taps, int width, std::uint8_t* out) {
  for (int x = 0; x < width; ++x) filter_place<Channels>(in, Channels, taps, x, out + x * Channels);
}

Image with_width(const Image& image, int width, ResizeFilter filter) {
  if (width == image.width()) return image;
  constexpr std::array row_filters = {filter_row<1>, filter_row<2>, filter_row<3>, filter_row<4>};
  Image result(width, image.height(), image.channels());
  const Taps taps(image.width(), width, filter);
  const std::size_t channels = image.channels();
  const std::uint8_t* in = image.pixels().data();
  std::uint8_t* out = result.mutable_pixels().data();
  for (int y = 0; y < image.height(); ++y) {
    row_filters[channels - 1](in + y * channels * image.width(), taps, width,
                              out + y * channels * width);
  }
  return result;
}

Image with_height(const Image& image, int height, ResizeFilter filter) {
  if (height == image.height()) return image;
  constexpr std::size_t lanes = 64;
  Image result(image.width(), height, image.channels());
  const Taps taps(image.height(), height, filter);
  const std::size_t row = static_cast<std::size_t>(image.width()) * image.channels();
  const std::uint8_t* in = image.pixels().data();
  std::uint8_t* out = result.mutable_pixels().data();
  for (int y = 0; y < height; ++y, out += row) {
    std::size_t i = 0;
    for (; i + lanes <= row; i += lanes) filter_place<lanes>(in + i, row, taps, y, out + i);
    for (; i < row; ++i) filter_place<1>(in + i, row, taps, y, out + i);
  }
  return result;
}

}  // namespace

Image resize(const Image& image, int width, int height, ResizeFilter filter) {
  // Pillow 13 starts with the height where that shrinks much more; older versions never do.
  const std::int64_t rows_lost = std::int64_t{image.height()} - height;
  const std::int64_t columns_lost = std::int64_t{image.width()} - width;
  if (filter == ResizeFilter::lanczos && rows_lost > 0 && rows_lost > 2 * columns_lost) {
    return with_width(with_height(image, height, filter), width, filter);
  }
  return with_height(with_width(image, width, filter), height, filter);
}

}  // namespace warploom
