// BMP has no library of its own. stb_image lacks run lengths, and paints a file that is cut short
// black; the others that read it bring a whole desktop with them.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "base/fail.h"
#include "base/parse.h"
#include "media/image/codecs.h"

namespace warploom::media {
namespace {

constexpr std::int64_t file_header = 14, oldest_header = 12, usual_header = 40, newest_header = 124;
enum Compression : std::uint8_t { none = 0, rle8 = 1, rle4 = 2, masks = 3, alpha_masks = 6 };

class BmpReader {
 public:
  explicit BmpReader(std::string_view bytes)
      : bytes_(bytes),
        pixels_(number(10, 4)),
        header_(number(file_header, 4)),
        is_oldest_(header_ == oldest_header),
        width_(is_oldest_ ? number(18, 2) : static_cast<std::int32_t>(number(18, 4))),
        signed_height_(is_oldest_ ? number(20, 2) : static_cast<std::int32_t>(number(22, 4))),
        height_(std::abs(signed_height_)),
        bits_(number(is_oldest_ ? 24 : 28, 2)),
        compression_(header_ < usual_header ? 0 : number(30, 4)) {}

  StoredImage read(std::int64_t max_pixels) const {
    const bool has_runs =
        (compression_ == rle8 && bits_ == 8) || (compression_ == rle4 && bits_ == 4);
    const bool has_masks = (compression_ == masks || compression_ == alpha_masks) && bits_ >= 16;
    if (width_ < 1 || height_ < 1 || bits_ > 32 ||
        (bits_ != 24 && !std::has_single_bit(static_cast<unsigned>(bits_))) ||
        (compression_ != none && !has_runs && !has_masks)) {
      fail(ErrorKind::bad_data,
           "the BMP data is damaged or of a rare kind: {}x{} pixels of {} bits, compression {}",
           width_, height_, bits_, compression_);
    }
    check_pixel_count(width_, height_, max_pixels);
    const std::array<std::uint32_t, 4> fields = channel_masks(has_masks);
    Image image(static_cast<int>(width_), static_cast<int>(height_), fields[3] != 0 ? 4 : 3);
    has_runs ? read_runs(image) : read_rows(image, fields);
    return {.image = std::move(image), .profile = profile()};
  }

 private:
  std::string_view take(std::int64_t offset, std::int64_t count) const {
    if (offset + count > std::ssize(bytes_)) fail(ErrorKind::bad_data, "the BMP data is cut short");
    return bytes_.substr(offset, count);
  }

  std::int64_t number(std::int64_t offset, std::int64_t size) const {
    return static_cast<std::int64_t>(little_endian(take(offset, size)));
  }

  std::string profile() const {
    if (header_ < newest_header || take(70, 4) != "DEBM") return {};
    return std::string(take(file_header + number(126, 4), number(130, 4)));
  }

  /// Of red, green, blue and alpha.
  std::array<std::uint32_t, 4> channel_masks(bool are_given) const {
    if (!are_given) {
      return bits_ == 16 ? std::array<std::uint32_t, 4>{0x7C00, 0x3E0, 0x1F, 0}
                         : std::array<std::uint32_t, 4>{0xFF0000, 0xFF00, 0xFF, 0};
    }
    std::array<std::uint32_t, 4> fields{};
    const int count = header_ >= usual_header + 16 || compression_ == alpha_masks ? 4 : 3;
    for (int i = 0; i < count; ++i) fields[i] = number(file_header + usual_header + 4L * i, 4);
    return fields;
  }

  /// Rows are stored from the bottom up, unless the height is negative.
  std::uint8_t* row_of(Image& image, std::int64_t y) const {
    const std::int64_t row = signed_height_ < 0 ? y : height_ - 1 - y;
    return image.mutable_pixels().data() + row * width_ * image.channels();
  }

  void look_up(std::int64_t index, std::uint8_t* pixel) const {
    const std::int64_t entry = file_header + header_ + index * (is_oldest_ ? 3 : 4);
    if (entry < pixels_) std::ranges::reverse_copy(take(entry, 3), pixel);
  }

  /// Index `i` of those that are packed from `offset` on.
  std::int64_t index_at(std::int64_t offset, std::int64_t i) const {
    return number(offset + i * bits_ / 8, 1) >> (8 - bits_ - i * bits_ % 8) & ((1 << bits_) - 1);
  }

  void read_rows(Image& image, const std::array<std::uint32_t, 4>& fields) const {
    const std::int64_t stride = (width_ * bits_ + 31) / 32 * 4;
    const int channels = image.channels();
    for (std::int64_t y = 0; y < height_; ++y) {
      std::uint8_t* pixel = row_of(image, y);
      for (std::int64_t x = 0, row = pixels_ + y * stride; x < width_; ++x, pixel += channels) {
        if (bits_ <= 8) {
          look_up(index_at(row, x), pixel);
          continue;
        }
        const std::int64_t value = number(row + x * bits_ / 8, bits_ / 8);
        for (int c = 0; c < channels; ++c) {
          const std::int64_t mask = std::max(fields[c], 1U);
          pixel[c] = static_cast<std::uint8_t>(((value & fields[c]) * 255 + mask / 2) / mask);
        }
      }
    }
  }

  /// Pairs of a count and an index. A count of zero starts a command.
  void read_runs(Image& image) const {
    constexpr int end_of_row = 0, end_of_image = 1, move = 2;
    for (std::int64_t at = pixels_, x = 0, y = 0; y < height_; at += 2) {
      const std::int64_t count = number(at, 1), code = number(at + 1, 1);
      if (count == 0 && code == end_of_image) return;
      if (count == 0 && code == end_of_row) {
        x = 0;
        ++y;
      } else if (count == 0 && code == move) {
        at += 2;
        x += number(at, 1);
        y += number(at + 1, 1);
      } else {
        const std::int64_t length = count > 0 ? count : code;
        for (std::int64_t i = 0; i < length && x < width_; ++i, ++x) {
          look_up(count > 0 ? index_at(at + 1, i % (8 / bits_)) : index_at(at + 2, i),
                  row_of(image, y) + 3 * x);
        }
        if (count == 0) at += (length * bits_ + 15) / 16 * 2;
      }
    }
  }

  std::string_view bytes_;
  std::int64_t pixels_, header_;  ///< Where the pixels start, and the size of the second header.
  bool is_oldest_;
  std::int64_t width_, signed_height_, height_, bits_, compression_;
};

}  // namespace

StoredImage decode_bmp(std::string_view bytes, std::int64_t max_pixels) {
  return BmpReader(bytes).read(max_pixels);
}

}  // namespace warploom::media
