// Choosing a codec, and moving images to and from files.

#include "base/files.h"

#include <fcntl.h>

#include <algorithm>

#include "base/fail.h"
#include "base/parse.h"
#include "media/image/codecs.h"
#include "media/image/orientation.h"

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

std::string_view other_format(std::string_view head) {
  if (has_at(head, 4, "ftypavi")) return "AVIF";
  if (has_at(head, 4, "ftyphei") || has_at(head, 4, "ftypmif1")) return "HEIC";
  if (head.starts_with("GIF8")) return "GIF";
  if (head.starts_with("BM")) return "BMP";
  if (head.starts_with("II*\0"sv) || head.starts_with("MM\0*"sv)) return "TIFF";
  return {};
}

DecodeFunction decoder_for(std::string_view head) {
  if (head.starts_with("\xFF\xD8\xFF")) return media::decode_jpeg;
  if (head.starts_with("\x89PNG")) return media::decode_png;
  if (head.starts_with("RIFF") && has_at(head, 8, "WEBP")) return media::decode_webp;
  if (head.empty()) fail(ErrorKind::bad_data, "it is empty");
  if (const std::string_view name = other_format(head); !name.empty()) {
    fail(ErrorKind::unsupported, "it is in the {} format; convert it to JPEG, PNG or WebP", name);
  }
  fail(ErrorKind::bad_data, "it is not a JPEG, PNG or WebP image");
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
  const auto [stored, orientation] = decoder_for(bytes)(bytes, options.max_pixels);
  return media::upright(options.keep_alpha ? stored : to_rgb(stored), orientation);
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
  if (width * height > max_pixels) {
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
