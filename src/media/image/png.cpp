#include <png.h>

#include <algorithm>
#include <array>
#include <bit>
#include <csetjmp>
#include <cstdio>
#include <vector>

#include "base/fail.h"
#include "media/image/codecs.h"
#include "media/image/colour.h"
#include "media/image/exif.h"

namespace warploom::media {
namespace {

/// libpng's state for reading or for writing. It reports an error by a long jump.
class Codec {
 public:
  enum class Mode { read, write };

  explicit Codec(Mode mode) : mode_(mode) {
    const auto create = mode == Mode::read ? png_create_read_struct : png_create_write_struct;
    png = create(PNG_LIBPNG_VER_STRING, this, leave, [](png_structp, png_const_charp) {});
    info = png_create_info_struct(png);
    if (info != nullptr) return;
    destroy();
    fail(ErrorKind::out_of_memory, "cannot start libpng");
  }
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  ~Codec() { destroy(); }

  /// `calls` may be left at any point, so it must hold nothing that has a destructor.
  template <typename Calls>
  void attempt(const Calls& calls) {
    if (setjmp(png_jmpbuf(png)) == 0) return calls();
    if (mode_ == Mode::read) fail(ErrorKind::bad_data, "bad PNG data ({})", message_.data());
    fail(ErrorKind::unsupported, "cannot encode PNG ({})", message_.data());
  }

  png_structp png = nullptr;
  png_infop info = nullptr;

 private:
  static void leave(png_structp png, png_const_charp message) {
    auto& kept = static_cast<Codec*>(png_get_error_ptr(png))->message_;
    std::snprintf(kept.data(), kept.size(), "%s", message);
    png_longjmp(png, 1);
  }

  void destroy() {
    if (mode_ == Mode::read) return png_destroy_read_struct(&png, &info, nullptr);
    png_destroy_write_struct(&png, &info);
  }

  Mode mode_;
  std::array<char, 200> message_{};
};

void take_bytes(png_structp png, png_bytep out, std::size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) png_error(png, "it is cut short");
  std::copy_n(rest.begin(), count, out);
  rest.remove_prefix(count);
}

void append_bytes(png_structp png, png_bytep data, std::size_t count) {
  bool appended = true;
  try {
    static_cast<std::string*>(png_get_io_ptr(png))->append(reinterpret_cast<char*>(data), count);
  } catch (const std::bad_alloc&) {
    appended = false;
  }
  if (!appended) png_error(png, "out of memory");
}

/// libpng takes mutable rows even for writing.
std::vector<png_bytep> rows_of(const Image& image) {
  std::vector<png_bytep> rows(image.height());
  for (std::size_t y = 0; y < rows.size(); ++y) {
    rows[y] = const_cast<png_bytep>(image.pixels().data()) + y * image.width() * image.channels();
  }
  return rows;
}

std::vector<png_text> text_chunks(const std::map<std::string, std::string>& text) {
  const auto printable = [](char c) { return c >= ' ' && c <= '~'; };
  std::vector<png_text> chunks;
  for (const auto& [key, value] : text) {
    if (key.empty() || key.size() > 79 || !std::ranges::all_of(key, printable) ||
        key.front() == ' ' || key.back() == ' ' || key.find("  ") != std::string::npos) {
      reject(
          "'{}' cannot be the key of a PNG's text; use 1 to 79 ASCII characters, with single "
          "spaces between words",
          key);
    }
    if (value.find('\0') != std::string::npos) reject("the PNG text '{}' holds a zero byte", key);
    // The plain chunk, which more programs read, is Latin-1.
    const bool plain = std::ranges::all_of(value, printable);
    chunks.push_back({.compression = plain ? PNG_TEXT_COMPRESSION_NONE : PNG_ITXT_COMPRESSION_NONE,
                      .key = const_cast<char*>(key.c_str()),
                      .text = const_cast<char*>(value.c_str())});
  }
  return chunks;
}

int orientation_of(const Codec& codec) {
  png_uint_32 size = 0;
  png_bytep exif = nullptr;
  if (png_get_eXIf_1(codec.png, codec.info, &size, &exif) == 0) return 1;
  return read_exif({reinterpret_cast<const char*>(exif), size}).orientation;
}

/// From the first of the chunks that may describe the colours, in the standard's order.
std::string profile_of(const Codec& codec) {
  png_unknown_chunkp chunks = nullptr;
  if (png_get_unknown_chunks(codec.png, codec.info, &chunks) > 0 && chunks->size == 4) {
    return cicp_profile(chunks->data[0], chunks->data[1]);
  }
  png_charp name = nullptr;
  int compression = 0;
  png_bytep profile = nullptr;
  png_uint_32 size = 0;
  if (png_get_iCCP(codec.png, codec.info, &name, &compression, &profile, &size) != 0) {
    return {reinterpret_cast<const char*>(profile), size};
  }
  double inverse_gamma = 0;
  if (png_get_valid(codec.png, codec.info, PNG_INFO_sRGB) != 0 ||
      png_get_gAMA(codec.png, codec.info, &inverse_gamma) == 0 || inverse_gamma <= 0) {
    return {};
  }
  Chromaticities xy = srgb_chromaticities;
  png_get_cHRM(codec.png, codec.info, xy.data(), &xy[1], &xy[2], &xy[3], &xy[4], &xy[5], &xy[6],
               &xy[7]);
  return gamma_profile(xy, 1 / inverse_gamma);
}

}  // namespace

StoredImage decode_png(std::string_view bytes, std::int64_t max_pixels) {
  Codec codec(Codec::Mode::read);
  codec.attempt([&] {
    png_set_read_fn(codec.png, &bytes, take_bytes);
    // Compressed text can be far larger than its file, and nothing here uses it.
    png_set_keep_unknown_chunks(codec.png, PNG_HANDLE_CHUNK_NEVER,
                                reinterpret_cast<png_const_bytep>("zTXt\0iTXt"), 2);
    png_set_keep_unknown_chunks(codec.png, PNG_HANDLE_CHUNK_ALWAYS,
                                reinterpret_cast<png_const_bytep>("cICP"), 1);
    png_set_user_limits(codec.png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // Ours name the cause.
    png_read_info(codec.png, codec.info);
  });
  const std::int64_t width = png_get_image_width(codec.png, codec.info);
  const std::int64_t height = png_get_image_height(codec.png, codec.info);
  check_pixel_count(width, height, max_pixels);
  std::string profile = profile_of(codec);
  const bool is_deep = png_get_bit_depth(codec.png, codec.info) == 16 && !profile.empty();
  codec.attempt([&] {
    png_set_expand(codec.png);
    if (!is_deep) png_set_scale_16(codec.png);
    if (is_deep && std::endian::native == std::endian::little) png_set_swap(codec.png);
    png_set_gray_to_rgb(codec.png);
    png_set_interlace_handling(codec.png);
    png_read_update_info(codec.png, codec.info);
  });

  StoredImage stored{.image = Image(static_cast<int>(width), static_cast<int>(height),
                                    png_get_channels(codec.png, codec.info)),
                     .profile = std::move(profile)};
  std::vector<png_bytep> rows = rows_of(stored.image);
  if (is_deep) {
    stored.deep.resize(stored.image.pixels().size());
    for (std::size_t y = 0; y < rows.size(); ++y) {
      rows[y] = reinterpret_cast<png_bytep>(&stored.deep[y * width * stored.image.channels()]);
    }
  }
  codec.attempt([&] {
    png_read_image(codec.png, rows.data());
    png_read_end(codec.png, codec.info);  // EXIF may follow the pixels.
  });
  stored.round_deep_samples();
  stored.orientation = orientation_of(codec);
  return stored;
}

std::string encode_png(const Image& image, const ImageWriteOptions& options) {
  constexpr std::array colour_types = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA,
                                       PNG_COLOR_TYPE_RGB, PNG_COLOR_TYPE_RGB_ALPHA};
  const std::vector<png_text> text = text_chunks(options.text);
  std::vector<png_bytep> rows = rows_of(image);
  std::string bytes;
  Codec codec(Codec::Mode::write);
  codec.attempt([&] {
    png_set_write_fn(codec.png, &bytes, append_bytes, [](png_structp) {});
    png_set_IHDR(codec.png, codec.info, image.width(), image.height(), 8,
                 colour_types[image.channels() - 1], PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_set_text(codec.png, codec.info, text.data(), static_cast<int>(text.size()));
    png_set_compression_level(codec.png, 3);  // Higher levels gain little on photographs.
    png_write_info(codec.png, codec.info);
    png_write_image(codec.png, rows.data());
    png_write_end(codec.png, nullptr);
  });
  return bytes;
}

}  // namespace warploom::media
