#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "warploom/array.h"

namespace warploom {

/// 8-bit pixels with 1 to 4 channels: grey, grey and alpha, RGB or RGBA. Copies are cheap.
class Image {
 public:
  /// Filled with zeros.
  Image(int width, int height, int channels = 3);

  /// From u8[height, width, channels].
  explicit Image(Array pixels);

  int height() const { return static_cast<int>(array_.shape()[0]); }
  int width() const { return static_cast<int>(array_.shape()[1]); }
  int channels() const { return static_cast<int>(array_.shape()[2]); }
  bool has_alpha() const { return channels() % 2 == 0; }

  const Array& array() const { return array_; }
  std::span<const std::uint8_t> pixels() const { return array_.values<std::uint8_t>(); }
  std::span<std::uint8_t> mutable_pixels() { return array_.mutable_values<std::uint8_t>(); }

 private:
  Array array_;
};

/// Repeats grey, and lays transparent pixels over white.
Image to_rgb(const Image& image);

// ---- Reading ----

struct ImageReadOptions {
  /// A larger image is refused before any of it is decoded.
  std::int64_t max_pixels = std::int64_t{1} << 27;

  /// Gives RGBA for a file that has transparency, instead of laying it over white.
  bool keep_alpha = false;
};

/// A JPEG, PNG, WebP, HEIC, AVIF, TIFF, GIF or BMP image, converted to sRGB and turned upright. The
/// contents tell the format. An animation gives its first frame, and a TIFF its first page. The
/// path may be a pipe.
Image read_image(const std::filesystem::path& path, const ImageReadOptions& options = {});

/// The same, from the bytes of such a file.
Image decode_image(std::string_view bytes, const ImageReadOptions& options = {});

// ---- Writing ----

enum class ImageFormat { png, jpeg, webp };

/// "png", "jpg", "jpeg" or "webp", in either case and with or without a leading dot.
ImageFormat parse_image_format(std::string_view name);

struct ImageWriteOptions {
  int quality = 92;  ///< From 1 to 100, for JPEG and WebP. WebP is lossless at 100.

  /// PNG's text chunks: UTF-8 under keys of 1 to 79 ASCII characters. Other formats refuse them.
  std::map<std::string, std::string> text;
};

/// The bytes of a file. JPEG has no alpha, so there transparent pixels are laid over white.
std::string encode_image(const Image& image, ImageFormat format,
                         const ImageWriteOptions& options = {});

/// Writes atomically, in the format that the extension names.
void write_image(const std::filesystem::path& path, const Image& image,
                 const ImageWriteOptions& options = {});

// ---- Resizing ----

/// Models were trained on the output of particular libraries, so each filter equals one to the bit.
enum class ResizeFilter {
  bilinear,  ///< torchvision's, antialiased, on uint8.
  lanczos,   ///< That of Pillow 13.
  bicubic,   ///< torchvision's, like `bilinear`.
};

/// Filters each channel by itself, alpha too.
Image resize(const Image& image, int width, int height, ResizeFilter filter);

}  // namespace warploom
