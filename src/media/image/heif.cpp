// HEIC and AVIF, which are two codecs in one container.

#include <libheif/heif.h>

#include <algorithm>
#include <memory>

#include "base/shared_library.h"
#include "media/image/codecs.h"
#include "media/image/colour.h"

namespace warploom::media {
namespace {

struct Libheif {
  static const Libheif& get() {
    static const Libheif functions;
    return functions;
  }

  SharedLibrary library =
      SharedLibrary::require({"libheif.so.1", "libheif.dll"}, ErrorKind::unsupported,
                             "HEIC or AVIF needs libheif (Debian's libheif1)");
  WARPLOOM_LAZY_FUNCTION(heif_init);
  WARPLOOM_LAZY_FUNCTION(heif_context_alloc);
  WARPLOOM_LAZY_FUNCTION(heif_context_free);
  WARPLOOM_LAZY_FUNCTION(heif_context_read_from_memory_without_copy);
  WARPLOOM_LAZY_FUNCTION(heif_context_get_primary_image_handle);
  WARPLOOM_LAZY_FUNCTION(heif_image_handle_release);
  WARPLOOM_LAZY_FUNCTION(heif_image_handle_get_width);
  WARPLOOM_LAZY_FUNCTION(heif_image_handle_get_height);
  WARPLOOM_LAZY_FUNCTION(heif_image_handle_has_alpha_channel);
  WARPLOOM_LAZY_FUNCTION(heif_image_handle_is_premultiplied_alpha);
  WARPLOOM_LAZY_FUNCTION(heif_image_handle_get_luma_bits_per_pixel);
  WARPLOOM_LAZY_FUNCTION(heif_image_handle_get_raw_color_profile_size);
  WARPLOOM_LAZY_FUNCTION(heif_image_handle_get_raw_color_profile);
  WARPLOOM_LAZY_FUNCTION(heif_image_handle_get_nclx_color_profile);
  WARPLOOM_LAZY_FUNCTION(heif_nclx_color_profile_free);
  WARPLOOM_LAZY_FUNCTION(heif_decode_image);
  WARPLOOM_LAZY_FUNCTION(heif_image_release);
  WARPLOOM_LAZY_FUNCTION(heif_image_get_width);
  WARPLOOM_LAZY_FUNCTION(heif_image_get_height);
  WARPLOOM_LAZY_FUNCTION(heif_image_get_bits_per_pixel_range);
  WARPLOOM_LAZY_FUNCTION(heif_image_get_plane_readonly);
  heif_error started = heif_init(nullptr);
};

template <typename T, typename Release>
auto own(T* pointer, Release* release) {
  return std::unique_ptr<T, Release*>(pointer, release);
}

void check(const heif_error& error) {
  if (error.code == heif_error_Ok) return;
  if (error.code == heif_error_Unsupported_feature) {
    fail(ErrorKind::unsupported, "the installed libheif cannot decode it ({})", error.message);
  }
  fail(ErrorKind::bad_data, "the HEIC or AVIF data is damaged or cut short ({})", error.message);
}

std::string profile_of(const Libheif& lib, const heif_image_handle* handle) {
  std::string profile(lib.heif_image_handle_get_raw_color_profile_size(handle), '\0');
  if (!profile.empty()) {
    check(lib.heif_image_handle_get_raw_color_profile(handle, profile.data()));
    return profile;
  }
  heif_color_profile_nclx* codes = nullptr;
  if (lib.heif_image_handle_get_nclx_color_profile(handle, &codes).code != heif_error_Ok) return {};
  const auto owner = own(codes, lib.heif_nclx_color_profile_free);
  return cicp_profile(codes->color_primaries, codes->transfer_characteristics);
}

StoredImage copy_pixels(const Libheif& lib, const heif_image* decoded, int channels) {
  constexpr heif_channel all = heif_channel_interleaved;
  const int width = lib.heif_image_get_width(decoded, all);
  const int height = lib.heif_image_get_height(decoded, all);
  const int bits = lib.heif_image_get_bits_per_pixel_range(decoded, all);
  int stride = 0;
  const std::uint8_t* row = lib.heif_image_get_plane_readonly(decoded, all, &stride);
  if (row == nullptr || bits < 8 || bits > 16) fail(ErrorKind::bad_data, "it decodes to no pixels");

  StoredImage stored{Image(width, height, channels)};
  const std::size_t samples = static_cast<std::size_t>(width) * channels;
  const std::uint32_t top = (1U << bits) - 1;
  for (int y = 0; y < height; ++y, row += stride) {
    if (bits == 8) std::copy_n(row, samples, stored.image.mutable_pixels().data() + y * samples);
    for (std::size_t i = 0; bits > 8 && i < samples; ++i) {
      const std::uint32_t value = std::min<std::uint32_t>(row[2 * i] | row[2 * i + 1] << 8, top);
      stored.deep.push_back(static_cast<std::uint16_t>((value * 65535 + top / 2) / top));
    }
  }
  stored.round_deep_samples();
  return stored;
}

}  // namespace

// libheif turns the image upright by the container's own boxes, which EXIF only repeats.
StoredImage decode_heif(std::string_view bytes, std::int64_t max_pixels) {
  const Libheif& lib = Libheif::get();
  const auto context = own(lib.heif_context_alloc(), lib.heif_context_free);
  check(lib.heif_context_read_from_memory_without_copy(context.get(), bytes.data(), bytes.size(),
                                                       nullptr));
  heif_image_handle* handle = nullptr;
  check(lib.heif_context_get_primary_image_handle(context.get(), &handle));
  const auto handle_owner = own(handle, lib.heif_image_handle_release);
  check_pixel_count(lib.heif_image_handle_get_width(handle),
                    lib.heif_image_handle_get_height(handle), max_pixels);

  const bool has_alpha = lib.heif_image_handle_has_alpha_channel(handle) != 0;
  heif_chroma layout = has_alpha ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB;
  if (lib.heif_image_handle_get_luma_bits_per_pixel(handle) > 8) {
    layout = has_alpha ? heif_chroma_interleaved_RRGGBBAA_LE : heif_chroma_interleaved_RRGGBB_LE;
  }
  heif_image* decoded = nullptr;
  check(lib.heif_decode_image(handle, &decoded, heif_colorspace_RGB, layout, nullptr));
  const auto image_owner = own(decoded, lib.heif_image_release);

  StoredImage stored = copy_pixels(lib, decoded, has_alpha ? 4 : 3);
  if (has_alpha && lib.heif_image_handle_is_premultiplied_alpha(handle) != 0) {
    stored.divide_by_alpha();
  }
  stored.profile = profile_of(lib, handle);
  return stored;
}

}  // namespace warploom::media
