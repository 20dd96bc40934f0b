#include "media/image/exif.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>

namespace warploom::media {

Exif read_exif(std::string_view block) {
  // libexif wants the mark that JPEG puts before a block, and reads no more than JPEG can hold.
  const std::string mark("Exif\0\0", 6);
  const std::string bytes =
      (block.starts_with(mark) ? "" : mark) + std::string(block.substr(0, 1 << 16));
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  if (!data) throw std::bad_alloc();
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), reinterpret_cast<const unsigned char*>(bytes.data()),
                      bytes.size());

  const auto number = [&](ExifIfd directory, ExifTag tag) -> std::uint32_t {
    const ExifEntry* entry = exif_content_get_entry(data->ifd[directory], tag);
    if (entry == nullptr || entry->size < 2) return 0;
    const ExifByteOrder order = exif_data_get_byte_order(data.get());
    return entry->format == EXIF_FORMAT_LONG && entry->size >= 4
               ? exif_get_long(entry->data, order)
               : exif_get_short(entry->data, order);
  };
  const std::uint32_t orientation = number(EXIF_IFD_0, EXIF_TAG_ORIENTATION);
  const ExifEntry* rules =
      exif_content_get_entry(data->ifd[EXIF_IFD_INTEROPERABILITY], EXIF_TAG_INTEROPERABILITY_INDEX);
  const bool names_adobe =
      rules != nullptr &&
      std::string_view(reinterpret_cast<const char*>(rules->data), rules->size).starts_with("R03");
  constexpr std::uint32_t srgb = 1, adobe_rgb = 2;
  const std::uint32_t space = number(EXIF_IFD_EXIF, EXIF_TAG_COLOR_SPACE);
  return {.orientation = orientation >= 1 && orientation <= 8 ? static_cast<int>(orientation) : 1,
          .is_adobe_rgb = space == adobe_rgb || (names_adobe && space != srgb)};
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
