#include <algorithm>
#include <bit>
#include <cstring>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "warploom/segmentation.h"

namespace warploom {
namespace {

static_assert(std::endian::native == std::endian::little);

/// Calls visit(x, top, bottom) for each stretch of a column that is inside the mask.
template <typename Visit>
void for_each_stretch(const Array& bits, int width, int height, const Visit& visit) {
  const std::byte* column = bits.bytes().data();
  for (int x = 0; x < width; ++x, column += bits.shape()[1]) {
    bool inside = false;
    std::int64_t top = 0;
    for (std::int64_t y = 0; y < height; y += 64) {
      const std::int64_t count = std::min<std::int64_t>(64, height - y);
      std::uint64_t word = 0;
      std::memcpy(&word, column + y / 8, ceil_div(count, 8));
      std::uint64_t changes = (word ^ (word << 1 | (inside ? 1 : 0))) & (~0ULL >> (64 - count));
      for (; changes != 0; changes &= changes - 1, inside = !inside) {
        const std::int64_t edge = y + std::countr_zero(changes);
        if (inside) visit(x, top, edge);
        top = edge;
      }
    }
    if (inside) visit(x, top, height);
  }
}

}  // namespace

BinaryMask::BinaryMask(int width, int height, Array bits)
    : width_(width), height_(height), bits_(std::move(bits)) {
  const Shape& shape = bits_.shape();
  if (width < 1 || height < 1 || bits_.dtype() != DType::u8 || shape.size() != 2 ||
      shape[0] < width || shape[1] < ceil_div(height, 8)) {
    reject("{} cannot hold a mask of {}x{} pixels", to_string(bits_.type()), width, height);
  }
}

BinaryMask BinaryMask::from_runs(int width, int height, std::span<const std::int64_t> runs) {
  if (width < 1 || height < 1) reject("a mask cannot have {}x{} pixels", width, height);
  const std::int64_t column_bytes = ceil_div(height, 8);
  Array bits(DType::u8, {width, column_bytes});
  const std::span bytes = bits.mutable_values<std::uint8_t>();
  std::int64_t pixel = 0;
  for (std::size_t i = 0; i < runs.size(); pixel += runs[i++]) {
    if (runs[i] < 0 || runs[i] > std::int64_t{width} * height - pixel)
      reject("the runs do not fit a mask of {}x{} pixels", width, height);
    for (std::int64_t at = pixel; i % 2 == 1 && at < pixel + runs[i]; ++at)
      bytes[at / height * column_bytes + at % height / 8] |= 1 << at % height % 8;
  }
  return {width, height, std::move(bits)};
}

std::vector<std::int64_t> BinaryMask::runs() const {
  std::vector<std::int64_t> runs;
  std::int64_t done = 0;
  for_each_stretch(bits_, width_, height_, [&](std::int64_t x, auto top, auto bottom) {
    const std::int64_t gap = x * height_ + top - done;
    if (gap > 0 || runs.empty()) runs.insert(runs.end(), {gap, 0});
    runs.back() += bottom - top;
    done = x * height_ + bottom;
  });
  if (const std::int64_t rest = std::int64_t{width_} * height_ - done; rest > 0)
    runs.push_back(rest);
  return runs;
}

// From the fourth on, a run is written as its difference from the last of its kind. Numbers are
// signed, five bits to a character, lowest first, with a sixth bit that says that more follow.
std::string BinaryMask::coco_counts() const {
  const std::vector<std::int64_t> lengths = runs();
  std::string text;
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    std::int64_t number = lengths[i] - (i > 2 ? lengths[i - 2] : 0);
    for (; number < -16 || number > 15; number >>= 5) {
      text += static_cast<char>('0' + 32 + (number & 31));
    }
    text += static_cast<char>('0' + (number & 31));
  }
  return text;
}

std::int64_t BinaryMask::area() const {
  std::int64_t area = 0;
  for_each_stretch(bits_, width_, height_,
                   [&](int, auto top, auto bottom) { area += bottom - top; });
  return area;
}

Box BinaryMask::bounds() const {
  // All the columns laid over each other.
  std::vector<std::uint64_t> rows(ceil_div(height_, 64));
  const std::size_t last = rows.size() - 1, last_bytes = ceil_div(height_, 8) - 8 * last;
  const std::uint64_t last_bits = ~0ULL >> (64 * rows.size() - height_);
  Box box;
  const std::byte* column = bits_.bytes().data();
  for (int x = 0; x < width_; ++x, column += bits_.shape()[1]) {
    std::uint64_t any = 0;
    std::memcpy(&any, column + 8 * last, last_bytes);
    rows[last] |= any &= last_bits;
    for (std::size_t i = 0; i < last; ++i) {
      std::uint64_t word = 0;
      std::memcpy(&word, column + 8 * i, 8);
      rows[i] |= word;
      any |= word;
    }
    if (any == 0) continue;
    if (box.x1 == 0) box.x0 = x;
    box.x1 = x + 1;
  }
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] == 0) continue;
    if (box.y1 == 0) box.y0 = static_cast<double>(64 * i + std::countr_zero(rows[i]));
    box.y1 = static_cast<double>(64 * i + std::bit_width(rows[i]));
  }
  return box;
}

Image BinaryMask::to_image() const {
  Image image(width_, height_, 1);
  const auto pixels = image.mutable_pixels();
  for_each_stretch(bits_, width_, height_, [&](int x, std::int64_t top, std::int64_t bottom) {
    for (std::int64_t y = top; y < bottom; ++y) pixels[y * width_ + x] = 255;
  });
  return image;
}

}  // namespace warploom
