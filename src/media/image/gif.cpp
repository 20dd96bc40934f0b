#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "base/fail.h"
#include "media/image/codecs.h"

namespace warploom::media {
namespace {

int take_bytes(GifFileType* file, GifByteType* out, int count) {
  auto& rest = *static_cast<std::string_view*>(file->UserData);
  const std::size_t taken = rest.copy(reinterpret_cast<char*>(out), count);
  rest.remove_prefix(taken);
  return static_cast<int>(taken);
}

[[noreturn]] void fail_with(int code) {
  const char* cause = GifErrorString(code);
  fail(ErrorKind::bad_data, "the GIF data is damaged or cut short ({})",
       cause == nullptr ? "it has no image" : cause);
}

/// Reads up to the end of the first frame, and no further.
class GifReader {
 public:
  explicit GifReader(std::string_view bytes) : rest_(bytes) {
    int code = 0;
    file_.reset(DGifOpen(&rest_, take_bytes, &code));
    if (!file_) fail_with(code);
  }

  StoredImage read(std::int64_t max_pixels) {
    for (GifRecordType type = next_record(); type != IMAGE_DESC_RECORD_TYPE; type = next_record()) {
      check(type == EXTENSION_RECORD_TYPE ? GIF_OK : GIF_ERROR);
      read_extension();
    }
    check(DGifGetImageDesc(file_.get()));
    const GifImageDesc& frame = file_->Image;
    if (frame.Width < 1 || frame.Height < 1) fail_with(0);
    const int width = std::max(file_->SWidth, frame.Left + frame.Width);
    const int height = std::max(file_->SHeight, frame.Top + frame.Height);
    check_pixel_count(width, height, max_pixels);

    // What the frame leaves uncovered is clear, as in browsers.
    const bool is_opaque =
        transparent_ == NO_TRANSPARENT_COLOR && frame.Width == width && frame.Height == height;
    Image image(width, height, is_opaque ? 3 : 4);
    using Pass = std::array<int, 2>;  // The first row, and the step.
    for (const auto [first, step] : frame.Interlace
                                        ? std::vector<Pass>{{0, 8}, {4, 8}, {2, 4}, {1, 2}}
                                        : std::vector<Pass>{Pass{0, 1}}) {
      for (int y = first; y < frame.Height; y += step) read_row(image, frame.Top + y);
    }
    return {.image = std::move(image), .profile = std::move(profile_)};
  }

 private:
  static int close(GifFileType* file) { return DGifCloseFile(file, nullptr); }

  void check(int status) const {
    if (status != GIF_OK) fail_with(file_->Error);
  }

  GifRecordType next_record() const {
    GifRecordType type{};
    check(DGifGetRecordType(file_.get(), &type));
    return type;
  }

  /// A block is its length and then its bytes.
  void read_extension() {
    int code = 0;
    GifByteType* block = nullptr;
    check(DGifGetExtension(file_.get(), &code, &block));
    if (block == nullptr) return;
    const auto contents = [&] {
      return std::string_view(reinterpret_cast<char*>(block + 1), *block);
    };
    if (GraphicsControlBlock control{}; code == GRAPHICS_EXT_FUNC_CODE &&
                                        DGifExtensionToGCB(*block, block + 1, &control) == GIF_OK) {
      transparent_ = control.TransparentColor;
    }
    const bool is_profile = code == APPLICATION_EXT_FUNC_CODE && contents() == "ICCRGBG1012";
    while (block != nullptr) {
      check(DGifGetExtensionNext(file_.get(), &block));
      if (is_profile && block != nullptr) profile_ += contents();
    }
  }

  void read_row(Image& image, std::int64_t y) const {
    const GifImageDesc& frame = file_->Image;
    const ColorMapObject* palette = frame.ColorMap != nullptr ? frame.ColorMap : file_->SColorMap;
    if (palette == nullptr) fail_with(D_GIF_ERR_NO_COLOR_MAP);
    std::vector<GifPixelType> indices(frame.Width);
    check(DGifGetLine(file_.get(), indices.data(), frame.Width));
    const int channels = image.channels();
    std::uint8_t* out = image.mutable_pixels().data() + (y * image.width() + frame.Left) * channels;
    for (const int index : indices) {
      const GifColorType colour =
          index < palette->ColorCount ? palette->Colors[index] : GifColorType{};
      const std::array<std::uint8_t, 4> pixel{
          colour.Red, colour.Green, colour.Blue,
          static_cast<std::uint8_t>(index == transparent_ ? 0 : 255)};
      out = std::copy_n(pixel.begin(), channels, out);
    }
  }

  std::string_view rest_;
  std::unique_ptr<GifFileType, int (*)(GifFileType*)> file_{nullptr, close};
  int transparent_ = NO_TRANSPARENT_COLOR;
  std::string profile_;
};

}  // namespace

StoredImage decode_gif(std::string_view bytes, std::int64_t max_pixels) {
  return GifReader(bytes).read(max_pixels);
}

}  // namespace warploom::media
