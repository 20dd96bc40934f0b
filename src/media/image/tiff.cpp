#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>
#include <vector>

#include "base/shared_library.h"
#include "media/image/codecs.h"
#include "media/image/colour.h"

namespace warploom::media {
namespace {

struct Libtiff {
  static const Libtiff& get() {
    static const Libtiff functions;
    return functions;
  }

  SharedLibrary library =
      SharedLibrary::require({"libtiff.so.6", "libtiff-6.dll"}, ErrorKind::unsupported,
                             "TIFF needs libtiff 4.5 or later (Debian's libtiff6)");
  WARPLOOM_LAZY_FUNCTION(TIFFOpenOptionsAlloc);
  WARPLOOM_LAZY_FUNCTION(TIFFOpenOptionsFree);
  WARPLOOM_LAZY_FUNCTION(TIFFOpenOptionsSetMaxSingleMemAlloc);
  WARPLOOM_LAZY_FUNCTION(TIFFOpenOptionsSetErrorHandlerExtR);
  WARPLOOM_LAZY_FUNCTION(TIFFOpenOptionsSetWarningHandlerExtR);
  WARPLOOM_LAZY_FUNCTION(TIFFClientOpenExt);
  WARPLOOM_LAZY_FUNCTION(TIFFClose);
  WARPLOOM_LAZY_FUNCTION(TIFFGetField);
  WARPLOOM_LAZY_FUNCTION(TIFFGetFieldDefaulted);
  WARPLOOM_LAZY_FUNCTION(TIFFIsTiled);
  WARPLOOM_LAZY_FUNCTION(TIFFComputeStrip);
  WARPLOOM_LAZY_FUNCTION(TIFFReadEncodedStrip);
  WARPLOOM_LAZY_FUNCTION(TIFFComputeTile);
  WARPLOOM_LAZY_FUNCTION(TIFFReadEncodedTile);
  WARPLOOM_LAZY_FUNCTION(TIFFReadRGBAImageOriented);
};

/// Of one strip or tile.
constexpr std::int64_t most_block_bytes = std::int64_t{1} << 30;

/// The first page of a file in memory.
class TiffFile {
 public:
  explicit TiffFile(std::string_view bytes) : bytes_(bytes) {
    TIFFOpenOptions* options = lib.TIFFOpenOptionsAlloc();
    if (options == nullptr) throw std::bad_alloc();
    lib.TIFFOpenOptionsSetMaxSingleMemAlloc(options, most_block_bytes);
    lib.TIFFOpenOptionsSetErrorHandlerExtR(options, keep_error, this);
    lib.TIFFOpenOptionsSetWarningHandlerExtR(
        options, [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
    tiff = lib.TIFFClientOpenExt(
        "TIFF", "rm", this, read, [](void*, void*, tmsize_t) -> tmsize_t { return -1; }, seek,
        [](void*) { return 0; }, [](void* self) -> toff_t { return of(self).bytes_.size(); },
        nullptr, nullptr, options);
    lib.TIFFOpenOptionsFree(options);
    check(tiff != nullptr);
  }
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;
  ~TiffFile() { lib.TIFFClose(tiff); }

  template <typename T>
  T field(std::uint32_t tag) const {
    T value{};
    lib.TIFFGetFieldDefaulted(tiff, tag, &value);
    return value;
  }

  /// What the first sample after the colours is.
  int extra_sample() const {
    std::uint16_t count = 0;
    const std::uint16_t* kinds = nullptr;
    lib.TIFFGetFieldDefaulted(tiff, TIFFTAG_EXTRASAMPLES, &count, &kinds);
    return count > 0 ? kinds[0] : EXTRASAMPLE_UNSPECIFIED;
  }

  std::string profile() const {
    std::uint32_t size = 0;
    const char* bytes = nullptr;
    if (lib.TIFFGetField(tiff, TIFFTAG_ICCPROFILE, &size, &bytes) == 0) return {};
    return {bytes, size};
  }

  void check(bool succeeded) const {
    if (succeeded) return;
    fail(ErrorKind::bad_data, "the TIFF data is damaged, cut short or of a rare kind ({})",
         message_.data());
  }

  const Libtiff& lib = Libtiff::get();
  TIFF* tiff = nullptr;

 private:
  static TiffFile& of(void* self) { return *static_cast<TiffFile*>(self); }

  static tmsize_t read(void* context, void* buffer, tmsize_t count) {
    TiffFile& self = of(context);
    if (self.position_ >= self.bytes_.size()) return 0;
    const std::size_t copied = self.bytes_.copy(static_cast<char*>(buffer), count, self.position_);
    self.position_ += copied;
    return static_cast<tmsize_t>(copied);
  }

  static toff_t seek(void* context, toff_t offset, int whence) {
    TiffFile& self = of(context);
    if (whence != SEEK_SET) offset += whence == SEEK_CUR ? self.position_ : self.bytes_.size();
    return self.position_ = offset;
  }

  static int keep_error(TIFF* /*tiff*/, void* self, const char* /*module*/, const char* format,
                        va_list arguments) {
    std::vsnprintf(of(self).message_.data(), of(self).message_.size(), format, arguments);
    return 1;
  }

  std::string_view bytes_;
  toff_t position_ = 0;
  std::array<char, 200> message_{};
};

/// Reads grey, RGB and CMYK at their full depth. libtiff's own conversion to RGBA would lose that,
/// and the inks that a profile needs.
class SampleReader {
 public:
  SampleReader(const TiffFile& file, int width, int height, int colours)
      : file_(file),
        width_(width),
        height_(height),
        colours_(colours),
        samples_(file.field<std::uint16_t>(TIFFTAG_SAMPLESPERPIXEL)),
        bytes_(file.field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE) / 8),
        has_alpha_(samples_ > colours && file.extra_sample() != EXTRASAMPLE_UNSPECIFIED),
        is_planar_(file.field<std::uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE),
        is_tiled_(file.lib.TIFFIsTiled(file.tiff) != 0),
        block_width_(is_tiled_ ? file.field<std::uint32_t>(TIFFTAG_TILEWIDTH) : width),
        block_height_(is_tiled_ ? file.field<std::uint32_t>(TIFFTAG_TILELENGTH)
                                : std::min<std::int64_t>(
                                      file.field<std::uint32_t>(TIFFTAG_ROWSPERSTRIP), height)),
        pixel_bytes_(std::int64_t{bytes_} * (is_planar_ ? 1 : samples_)),
        stored_{.image = Image(width, height, colours == 4 || has_alpha_ ? 4 : 3),
                .is_cmyk = colours == 4} {}

  StoredImage read() {
    if (samples_ < colours_ || block_width_ < 1 || block_height_ < 1 ||
        block_height_ > most_block_bytes / pixel_bytes_ / block_width_) {
      fail(ErrorKind::bad_data,
           "the TIFF data is damaged: its samples or tiles have no valid size");
    }
    block_.resize(block_width_ * block_height_ * pixel_bytes_);
    if (bytes_ > 1) stored_.deep.resize(stored_.image.pixels().size());
    for (std::int64_t top = 0; top < height_; top += block_height_) {
      for (std::int64_t left = 0; left < width_; left += block_width_) {
        for (int sample = 0; sample < colours_ + (has_alpha_ ? 1 : 0); ++sample) {
          if (is_planar_ || sample == 0) read_block(left, top, sample);
          copy_sample(left, top, sample);
        }
      }
    }
    stored_.round_deep_samples();
    if (has_alpha_ && !stored_.is_cmyk && file_.extra_sample() == EXTRASAMPLE_ASSOCALPHA) {
      stored_.divide_by_alpha();
    }
    return std::move(stored_);
  }

 private:
  void read_block(std::int64_t left, std::int64_t top, int plane) {
    const Libtiff& lib = file_.lib;
    TIFF* tiff = file_.tiff;
    const tmsize_t count =
        is_tiled_ ? lib.TIFFReadEncodedTile(tiff, lib.TIFFComputeTile(tiff, left, top, 0, plane),
                                            block_.data(), std::ssize(block_))
                  : lib.TIFFReadEncodedStrip(tiff, lib.TIFFComputeStrip(tiff, top, plane),
                                             block_.data(), std::ssize(block_));
    file_.check(count >= std::min(block_height_, height_ - top) * block_width_ * pixel_bytes_);
  }

  /// From 0 to 255 for a byte, and otherwise to 65535.
  int value_at(const std::uint8_t* bytes) const {
    if (bytes_ == 1) return *bytes;
    std::uint16_t integer = 0;
    std::memcpy(&integer, bytes, sizeof integer);
    if (bytes_ == 2) return integer;
    float single = 0;
    std::memcpy(&single, bytes, sizeof single);
    double value = single;
    if (bytes_ == 8) std::memcpy(&value, bytes, sizeof value);
    if (!(value >= -0.01 && value <= 1.01)) {
      fail(ErrorKind::unsupported,
           "it has the sample {}, where 0 is black and 1 is white; scale it",
           static_cast<float>(value));
    }
    return static_cast<int>(std::lround(65535 * std::clamp(value, 0.0, 1.0)));
  }

  void copy_sample(std::int64_t left, std::int64_t top, int sample) {
    const bool is_alpha = sample == colours_;
    const int channels = stored_.image.channels();
    const int first = is_alpha ? (stored_.is_cmyk ? 0 : 3) : sample;
    const int last = is_alpha ? 3 : (colours_ == 1 ? 2 : sample);
    const auto put = [&](auto* pixel, int value, std::int64_t full) {
      // Ink that is transparent leaves the paper white.
      const bool thins = is_alpha && stored_.is_cmyk;
      for (int c = first; c <= last; ++c)
        pixel[c] = thins ? pixel[c] * std::int64_t{value} / full : value;
    };
    std::uint8_t* shallow = stored_.image.mutable_pixels().data();
    for (std::int64_t y = 0; y < std::min(block_height_, height_ - top); ++y) {
      const std::uint8_t* row =
          block_.data() + y * block_width_ * pixel_bytes_ + (is_planar_ ? 0 : sample * bytes_);
      for (std::int64_t x = 0; x < std::min(block_width_, width_ - left); ++x) {
        const std::int64_t at = ((top + y) * width_ + left + x) * channels;
        const int value = value_at(row + x * pixel_bytes_);
        bytes_ == 1 ? put(shallow + at, value, 255) : put(&stored_.deep[at], value, 65535);
      }
    }
  }

  const TiffFile& file_;
  std::int64_t width_, height_;
  int colours_, samples_, bytes_;
  bool has_alpha_, is_planar_, is_tiled_;
  std::int64_t block_width_, block_height_, pixel_bytes_;
  StoredImage stored_;
  std::vector<std::uint8_t> block_;
};

/// Each pixel holds its index, as grey.
void apply_palette(const TiffFile& file, Image& image) {
  const std::uint16_t *red = nullptr, *green = nullptr, *blue = nullptr;
  file.check(file.lib.TIFFGetField(file.tiff, TIFFTAG_COLORMAP, &red, &green, &blue) != 0);
  const auto pixels = image.mutable_pixels();
  for (std::size_t i = 0; i < pixels.size(); i += image.channels()) {
    const int index = pixels[i];
    std::ranges::copy(std::array{red[index] >> 8, green[index] >> 8, blue[index] >> 8}, &pixels[i]);
  }
}

/// TIFF's a* and b* are signed, and ICC's are offset.
void mark_as_lab(StoredImage& stored) {
  const auto pixels = stored.image.mutable_pixels();
  for (std::size_t i = 0; i < pixels.size(); i += stored.image.channels()) {
    for (const std::size_t at : {i + 1, i + 2}) {
      pixels[at] ^= 0x80;
      if (!stored.deep.empty()) stored.deep[at] ^= 0x8000;
    }
  }
  stored.profile = lab_profile();
}

/// For faxes, YCbCr and other packed forms.
StoredImage read_as_rgb(const TiffFile& file, int width, int height) {
  std::vector<std::uint32_t> raster(static_cast<std::size_t>(width) * height);
  // Asking for the file's own orientation leaves the pixels as they are stored.
  file.check(file.lib.TIFFReadRGBAImageOriented(file.tiff, width, height, raster.data(),
                                                file.field<std::uint16_t>(TIFFTAG_ORIENTATION),
                                                1) != 0);
  Image image(width, height);
  std::uint8_t* out = image.mutable_pixels().data();
  for (const std::uint32_t pixel : raster) {
    for (const int shift : {0, 8, 16}) *out++ = static_cast<std::uint8_t>(pixel >> shift);
  }
  return {std::move(image)};
}

}  // namespace

StoredImage decode_tiff(std::string_view bytes, std::int64_t max_pixels) {
  const TiffFile file(bytes);
  if ((file.field<std::uint32_t>(TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) != 0) {
    fail(ErrorKind::unsupported,
         "it starts with a preview, as a camera's raw file does; export the picture itself");
  }
  const std::int64_t wide = file.field<std::uint32_t>(TIFFTAG_IMAGEWIDTH);
  const std::int64_t high = file.field<std::uint32_t>(TIFFTAG_IMAGELENGTH);
  check_pixel_count(wide, high, max_pixels);
  const auto width = static_cast<int>(wide), height = static_cast<int>(high);

  const int bits = file.field<std::uint16_t>(TIFFTAG_BITSPERSAMPLE);
  const int type = file.field<std::uint16_t>(TIFFTAG_SAMPLEFORMAT);
  if (type == SAMPLEFORMAT_IEEEFP ? bits != 32 && bits != 64
                                  : type == SAMPLEFORMAT_INT || bits > 16) {
    fail(ErrorKind::unsupported,
         "its samples are measurements of {} bits, with no black or white; scale them to unsigned "
         "integers of 8 or 16 bits",
         bits);
  }
  const int kind = file.field<std::uint16_t>(TIFFTAG_PHOTOMETRIC);
  const bool has_palette =
      kind == PHOTOMETRIC_PALETTE && bits == 8 && file.extra_sample() != EXTRASAMPLE_UNSPECIFIED;
  int colours = 0;
  if (kind == PHOTOMETRIC_MINISBLACK || has_palette) colours = 1;
  if (kind == PHOTOMETRIC_RGB || kind == PHOTOMETRIC_CIELAB) colours = 3;
  if (kind == PHOTOMETRIC_SEPARATED) colours = 4;
  StoredImage stored = colours > 0 && bits > 0 && bits % 8 == 0
                           ? SampleReader(file, width, height, colours).read()
                           : read_as_rgb(file, width, height);
  stored.orientation = std::clamp<int>(file.field<std::uint16_t>(TIFFTAG_ORIENTATION), 1, 8);
  stored.profile = file.profile();
  if (has_palette) apply_palette(file, stored.image);
  if (kind == PHOTOMETRIC_CIELAB) mark_as_lab(stored);
  return stored;
}

}  // namespace warploom::media
