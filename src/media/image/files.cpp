// Choosing a codec, and moving images to and from files.

#include "base/files.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/parse.h"
#include "media/image/codecs.h"
#include "media/image/colour.h"
#include "media/image/exif.h"

namespace warploom {
namespace {

using namespace std::string_view_literals;
using DecodeFunction = media::StoredImage (*)(std::string_view, std::int64_t);

/// Enough to tell the formats apart.
constexpr std::size_t signature_bytes = 16;

constexpr std::int64_t max_file_bytes = std::int64_t{1} << 30;

/// Codecs and filters keep several buffers for each row or column.
constexpr std::int64_t max_side = 1'000'000;

bool has_at(std::string_view bytes, std::size_t offset, std::string_view text) {
  return bytes.size() >= offset && bytes.substr(offset).starts_with(text);
}

/// Videos are in the same container, under other brands.
bool is_heif(std::string_view head) {
  const auto is_brand = [&](std::string_view brand) { return has_at(head, 8, brand); };
  return has_at(head, 4, "ftyp") &&
         std::ranges::any_of(std::array{"hei", "hev", "mif", "msf1", "miaf", "avif", "avis"},
                             is_brand);
}

/// The classic form and BigTIFF, in either byte order.
bool is_tiff(std::string_view head) {
  const std::string_view start = head.substr(0, 4);
  return start == "II*\0"sv || start == "MM\0*"sv || start == "II+\0"sv || start == "MM\0+"sv;
}

DecodeFunction decoder_for(std::string_view head) {
  if (head.starts_with("\xFF\xD8\xFF")) return media::decode_jpeg;
  if (head.starts_with("\x89PNG")) return media::decode_png;
  if (head.starts_with("RIFF") && has_at(head, 8, "WEBP")) return media::decode_webp;
  if (is_heif(head)) return media::decode_heif;
  if (is_tiff(head)) return media::decode_tiff;
  if (head.starts_with("GIF8")) return media::decode_gif;
  if (head.starts_with("BM") && has_at(head, 15, "\0"sv)) return media::decode_bmp;
  if (head.empty()) fail(ErrorKind::bad_data, "it is empty");
  fail(ErrorKind::bad_data, "it is not a JPEG, PNG, WebP, HEIC, AVIF, TIFF, GIF or BMP image");
}

template <typename Action>
auto reading(std::string_view name, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(error.kind(), "cannot read {}: {}", name, error.what());
  }
}

Image decode(std::string_view bytes, const ImageReadOptions& options) {
  const media::StoredImage stored = decoder_for(bytes)(bytes, options.max_pixels);
  const Image image = media::to_srgb(stored);
  return media::upright(options.keep_alpha ? image : to_rgb(image), stored.orientation);
}

void check_file_size(std::int64_t bytes) {
  if (bytes <= max_file_bytes) return;
  fail(ErrorKind::unsupported, "it has more than {} bytes, which is the limit", max_file_bytes);
}

/// Returns false at the end of the file.
bool read_more(const File& file, std::string& bytes, std::size_t count) {
  const std::size_t size = bytes.size();
  bytes.resize(size + count);
  bytes.resize(size + file.read(bytes.data() + size, count));
  return bytes.size() == size + count;
}

}  // namespace

void media::check_pixel_count(std::int64_t width, std::int64_t height, std::int64_t max_pixels) {
  if (height > 0 && width > max_pixels / height) {
    fail(ErrorKind::unsupported, "it has {}x{} pixels, and the limit is {} in all; scale it down",
         width, height, max_pixels);
  }
  if (std::max(width, height) > max_side) {
    fail(ErrorKind::unsupported, "it has {}x{} pixels, and the limit is {} on a side", width,
         height, max_side);
  }
}

Image decode_image(std::string_view bytes, const ImageReadOptions& options) {
  return reading("the image", [&] { return decode(bytes, options); });
}

Image read_image(const std::filesystem::path& path, const ImageReadOptions& options) {
  const File file(path, O_RDONLY);
  std::string bytes;
  bool more = read_more(file, bytes, signature_bytes);
  // A video given by mistake is refused before it fills the memory.
  reading(path.string(), [&] { return decoder_for(bytes); });
  while (more) {
    // A pipe has no size.
    reading(path.string(), [&] { check_file_size(std::max(file.size(), std::ssize(bytes))); });
    more = read_more(file, bytes, std::size_t{1} << 20);
  }
  return reading(path.string(), [&] { return decode(bytes, options); });
}

ImageFormat parse_image_format(std::string_view name) {
  const std::string word = to_lower(name.substr(name.starts_with('.') ? 1 : 0));
  if (word == "png") return ImageFormat::png;
  if (word == "jpg" || word == "jpeg") return ImageFormat::jpeg;
  if (word == "webp") return ImageFormat::webp;
  reject("'{}' names no image format that can be written; use png, jpg or webp", name);
}

std::string encode_image(const Image& image, ImageFormat format, const ImageWriteOptions& options) {
  if (options.quality < 1 || options.quality > 100) {
    reject("an image's quality must be from 1 to 100, not {}", options.quality);
  }
  if (format == ImageFormat::png) return media::encode_png(image, options);
  if (!options.text.empty()) reject("only PNG can hold text beside its pixels");
  return format == ImageFormat::jpeg ? media::encode_jpeg(image, options)
                                     : media::encode_webp(image, options);
}

void write_image(const std::filesystem::path& path, const Image& image,
                 const ImageWriteOptions& options) {
  if (!path.has_extension()) reject("{} needs an extension: .png, .jpg or .webp", path.string());
  write_file(path, encode_image(image, parse_image_format(path.extension().string()), options));
}

}  // namespace warploom
