// Both references filter one axis and then the other, in fixed point, and round to bytes between.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

#include "base/arithmetic.h"
#include "base/parallel.h"
#include "warploom/image.h"

namespace warploom {
namespace {

double sinc(double x) {
  return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi);
}

/// Keys' cubic, with a = -0.5.
double cubic(double x) {
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2;
}

double reach_of(ResizeFilter filter) {
  return filter == ResizeFilter::lanczos ? 3 : filter == ResizeFilter::bicubic ? 2 : 1;
}

double response(ResizeFilter filter, double x) {
  if (std::abs(x) >= reach_of(filter)) return 0;
  if (filter == ResizeFilter::bicubic) return cubic(std::abs(x));
  return filter == ResizeFilter::lanczos ? sinc(x) * sinc(x / 3) : 1 - std::abs(x);
}

/// Pillow's weights have 22 bits after the point; PyTorch's have as many as fit in an int16.
int fraction_bits(ResizeFilter filter, double largest_weight) {
  int bits = 22;
  while (filter != ResizeFilter::lanczos && std::ldexp(largest_weight, bits) + 0.5 >= 1 << 15)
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

/// Bytes that are filtered side by side. The fixed count lets the compiler vectorise them.
constexpr std::size_t lanes = 48;

/// One place of the result, from source places that are `step` apart. Narrow weights are faster.
template <typename Weight, std::size_t Lanes>
void filter_place(const std::uint8_t* in, std::size_t step, const Taps& taps, int place,
                  std::uint8_t* __restrict out) {
  const int count = taps.count[place], bits = taps.bits;
  in += taps.first[place] * step;
  std::array<std::int32_t, Lanes> sums;
  sums.fill(1 << (bits - 1));
  for (int k = 0; k < count; ++k, in += step) {
    const auto weight = static_cast<Weight>(taps.weights[place * taps.stride + k]);
    for (std::size_t i = 0; i < Lanes; ++i) sums[i] += weight * static_cast<Weight>(in[i]);
  }
  for (std::size_t i = 0; i < Lanes; ++i) {
    const auto value = static_cast<std::int16_t>(sums[i] >> bits);
    out[i] =
        static_cast<std::uint8_t>(std::min<std::int16_t>(std::max<std::int16_t>(value, 0), 255));
  }
}

template <std::size_t Lanes>
auto place_filter(ResizeFilter filter) {
  return filter != ResizeFilter::lanczos ? filter_place<std::int16_t, Lanes>
                                         : filter_place<std::int32_t, Lanes>;
}

/// Calls `work` with ranges of rows that begin at multiples of `multiple`, on several threads.
void share_rows(const Image& result, int multiple, const std::function<void(int, int)>& work) {
  constexpr std::int64_t max_threads = 8, least_bytes = 128 << 10;
  const std::int64_t threads =
      std::min(ceil_div(std::ssize(result.pixels()), least_bytes), max_threads);
  const std::int64_t rows = round_up(ceil_div(result.height(), threads), multiple);
  for_each_in_parallel(ceil_div(result.height(), rows), threads, [&](std::size_t i) {
    const auto first = static_cast<std::int64_t>(i) * rows;
    work(static_cast<int>(first),
         static_cast<int>(std::min<std::int64_t>(first + rows, result.height())));
  });
}

/// Rows go through in bands, turned so that the pixels of one column lie side by side.
template <std::size_t Channels>
void filter_rows(const Image& image, ResizeFilter filter, const Taps& taps, std::size_t begin,
                 std::size_t end, std::uint8_t* out) {
  const std::size_t from = image.width(), to = taps.first.size();
  const std::uint8_t* in = image.pixels().data() + begin * from * Channels;
  std::vector<std::uint8_t> storage((from + 1) * lanes);
  std::uint8_t *const band = storage.data(), *const place = band + from * lanes;
  for (std::size_t top = begin; top < end; top += lanes / Channels) {
    const std::size_t rows = std::min(lanes / Channels, end - top);
    for (std::size_t y = 0; y < rows; ++y) {
      for (std::size_t x = 0; x < from; ++x, in += Channels)
        std::memcpy(band + x * lanes + y * Channels, in, Channels);
    }
    for (std::size_t x = 0; x < to; ++x) {
      place_filter<lanes>(filter)(band, lanes, taps, static_cast<int>(x), place);
      for (std::size_t y = 0; y < rows; ++y)
        std::memcpy(out + ((top + y) * to + x) * Channels, place + y * Channels, Channels);
    }
  }
}

Image with_width(const Image& image, int width, ResizeFilter filter) {
  if (width == image.width()) return image;
  constexpr std::array by_channels = {filter_rows<1>, filter_rows<2>, filter_rows<3>,
                                      filter_rows<4>};
  Image result(width, image.height(), image.channels());
  const Taps taps(image.width(), width, filter);
  std::uint8_t* out = result.mutable_pixels().data();
  share_rows(result, static_cast<int>(lanes) / image.channels(), [&](int begin, int end) {
    by_channels[image.channels() - 1](image, filter, taps, begin, end, out);
  });
  return result;
}

Image with_height(const Image& image, int height, ResizeFilter filter) {
  if (height == image.height()) return image;
  Image result(image.width(), height, image.channels());
  const Taps taps(image.height(), height, filter);
  const std::size_t row = static_cast<std::size_t>(image.width()) * image.channels();
  const std::uint8_t* in = image.pixels().data();
  std::uint8_t* const pixels = result.mutable_pixels().data();
  share_rows(result, 1, [&](int begin, int end) {
    for (int y = begin; y < end; ++y) {
      std::uint8_t* out = pixels + y * row;
      std::size_t i = 0;
      for (; i + lanes <= row; i += lanes)
        place_filter<lanes>(filter)(in + i, row, taps, y, out + i);
      for (; i < row; ++i) place_filter<1>(filter)(in + i, row, taps, y, out + i);
    }
  });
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
