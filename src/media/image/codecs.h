#pragma once

// One decoder and one encoder for each format. A decoder's errors do not name the file.

#include <cstdint>
#include <string>
#include <string_view>

#include "warploom/image.h"

namespace warploom::media {

/// An image as its file stores it.
struct StoredImage {
  Image image;
  int orientation = 1;  ///< EXIF's, from 1 to 8.
};

StoredImage decode_jpeg(std::string_view bytes, std::int64_t max_pixels);
StoredImage decode_png(std::string_view bytes, std::int64_t max_pixels);
StoredImage decode_webp(std::string_view bytes, std::int64_t max_pixels);

std::string encode_jpeg(const Image& image, const ImageWriteOptions& options);
std::string encode_png(const Image& image, const ImageWriteOptions& options);
std::string encode_webp(const Image& image, const ImageWriteOptions& options);

/// Decoders call this before they allocate.
void check_pixel_count(std::int64_t width, std::int64_t height, std::int64_t max_pixels);

}  // namespace warploom::media
