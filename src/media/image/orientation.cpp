#include "media/image/orientation.h"

#include <algorithm>
#include <cstdint>

namespace warploom::media {

std::optional<int> exif_orientation(std::string_view exif) {
  using namespace std::string_view_literals;
  constexpr std::uint64_t orientation_tag = 0x112, long_type = 4, entry_bytes = 12;

  if (exif.starts_with("Exif\0\0"sv)) exif.remove_prefix(6);
  const bool big_endian = exif.starts_with("MM\0*"sv);
  if (!big_endian && !exif.starts_with("II*\0"sv)) return std::nullopt;

  // Zero past the end, which is no count, tag or orientation.
  const auto number = [&](std::uint64_t offset, std::uint64_t bytes) {
    std::uint64_t value = 0;
    for (std::uint64_t i = 0; i < bytes && offset + bytes <= exif.size(); ++i) {
      value =
          value << 8 | static_cast<std::uint8_t>(exif[offset + (big_endian ? i : bytes - 1 - i)]);
    }
    return value;
  };
  const std::uint64_t directory = number(4, 4);
  const std::uint64_t count = std::min(number(directory, 2), exif.size() / entry_bytes);
  for (std::uint64_t i = 0; i < count; ++i) {
    const std::uint64_t entry = directory + 2 + i * entry_bytes;
    if (number(entry, 2) != orientation_tag) continue;
    const std::uint64_t value = number(entry + 8, number(entry + 2, 2) == long_type ? 4 : 2);
    if (value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return std::nullopt;
}

Image upright(const Image& stored, int orientation) {
  if (orientation == 1) return stored;
  const bool swapped = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_bottom =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;

  const int width = stored.width(), height = stored.height(), channels = stored.channels();
  const std::int64_t across = from_right ? -1 : 1, down = from_bottom ? -width : width;
  const std::int64_t first =
      (from_right ? width - 1 : 0) + (from_bottom ? std::int64_t{height - 1} * width : 0);
  const std::int64_t x_step = swapped ? down : across, y_step = swapped ? across : down;

  Image result = swapped ? Image(height, width, channels) : Image(width, height, channels);
  const std::uint8_t* in = stored.pixels().data();
  std::uint8_t* out = result.mutable_pixels().data();
  for (int y = 0, rows = result.height(), columns = result.width(); y < rows; ++y) {
    for (int x = 0; x < columns; ++x) {
      out = std::copy_n(in + (first + y * y_step + x * x_step) * channels, channels, out);
    }
  }
  return result;
}

}  // namespace warploom::media
