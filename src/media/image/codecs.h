#pragma once

// A decoder for each format, and an encoder for some. A decoder's errors do not name the file.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/image.h"

namespace warploom::media {

/// An image as its file stores it.
struct StoredImage {
  Image image;          ///< RGB or RGBA, or CMYK with 0 for no ink.
  int orientation = 1;  ///< EXIF's, from 1 to 8.
  std::string profile;  ///< ICC; empty for sRGB.
  bool is_cmyk = false;

  /// The same samples in 16 bits, if the file has more than 8, for the conversion to sRGB.
  std::vector<std::uint16_t> deep;

  /// Fills `image` from `deep`.
  void round_deep_samples();

  /// For RGBA that is stored multiplied by its alpha.
  void divide_by_alpha();
};

StoredImage decode_bmp(std::string_view bytes, std::int64_t max_pixels);
StoredImage decode_gif(std::string_view bytes, std::int64_t max_pixels);
StoredImage decode_heif(std::string_view bytes, std::int64_t max_pixels);
StoredImage decode_jpeg(std::string_view bytes, std::int64_t max_pixels);
StoredImage decode_png(std::string_view bytes, std::int64_t max_pixels);
StoredImage decode_tiff(std::string_view bytes, std::int64_t max_pixels);
StoredImage decode_webp(std::string_view bytes, std::int64_t max_pixels);

std::string encode_jpeg(const Image& image, const ImageWriteOptions& options);
std::string encode_png(const Image& image, const ImageWriteOptions& options);
std::string encode_webp(const Image& image, const ImageWriteOptions& options);

/// Decoders call this before they allocate.
void check_pixel_count(std::int64_t width, std::int64_t height, std::int64_t max_pixels);

}  // namespace warploom::media
