// jpeglib.h needs FILE and size_t to be declared first.
// clang-format off
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <algorithm>
#include <array>
#include <csetjmp>
#include <map>
#include <optional>

#include "base/fail.h"
#include "media/image/codecs.h"
#include "media/image/colour.h"
#include "media/image/exif.h"

namespace warploom::media {
namespace {

/// Each scan of a progressive file costs a pass over the image. Encoders write about ten.
constexpr int most_scans = 256;

struct Survey {
  std::int64_t scans = 0;
  std::optional<Exif> exif;
  std::map<unsigned char, std::string_view> profile_parts;  ///< By their numbers.

  void note(int marker, std::string_view segment) {
    using namespace std::string_view_literals;
    if (marker == JPEG_APP0 + 1 && segment.starts_with("Exif\0"sv) && !exif) {
      exif = read_exif(segment);
    }
    if (marker == JPEG_APP0 + 2 && segment.starts_with("ICC_PROFILE\0"sv) && segment.size() > 14) {
      profile_parts.emplace(segment[12], segment.substr(14));
    }
  }

  std::string profile() const {
    std::string whole;
    for (const auto& [number, part] : profile_parts) whole += part;
    return whole.empty() && exif && exif->is_adobe_rgb ? adobe_rgb_profile() : whole;
  }
};

/// Walks the markers of a file. libjpeg would count the scans only by decoding them, and takes
/// quadratic time to keep the segments that may hold EXIF or a profile.
Survey survey_of(std::string_view bytes) {
  constexpr int start_of_scan = 0xDA;
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(bytes[at]); };
  Survey survey;
  for (std::size_t at = 0; (at = bytes.find('\xFF', at)) < bytes.size() - 3;) {
    const int marker = byte(++at);
    if (marker == JPEG_EOI) break;
    // Stuffing, padding, restarts and the start of the image have no length.
    if (marker <= 1 || marker == 0xFF || (marker >= JPEG_RST0 && marker < JPEG_EOI)) continue;
    const std::size_t length = std::max(byte(at + 1) << 8 | byte(at + 2), 2);
    if (marker == start_of_scan) ++survey.scans;
    if (survey.scans == 0) survey.note(marker, bytes.substr(at + 3, length - 2));
    at += 1 + length;
  }
  return survey;
}

/// libjpeg reports an error by calling a function that must not return.
struct Errors : jpeg_error_mgr {
  Errors() : jpeg_error_mgr() {
    jpeg_std_error(this);
    error_exit = leave;
    emit_message = judge_warning;
  }

  /// `calls` may be left at any point, so it must hold nothing that has a destructor.
  template <typename Calls>
  bool survives(const Calls& calls) {
    if (setjmp(landing) != 0) return false;
    calls();
    return true;
  }

  [[noreturn]] static void leave(j_common_ptr codec) {
    auto& self = *static_cast<Errors*>(codec->err);
    self.format_message(codec, self.message.data());
    std::longjmp(self.landing, 1);
  }

  /// libjpeg would paint lost pixels grey and carry on.
  static void judge_warning(j_common_ptr codec, int level) {
    if (level >= 0) return;
    auto& self = *static_cast<Errors*>(codec->err);
    const int code = self.msg_code;
    self.reached_end |= code == JWRN_JPEG_EOF;
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC) {
      leave(codec);
    }
  }

  std::jmp_buf landing{};
  std::array<char, JMSG_LENGTH_MAX> message{};
  bool reached_end = false;
};

class Decoder {
 public:
  Decoder() { codec_.err = &errors_; }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() { jpeg_destroy_decompress(&codec_); }

  StoredImage decode(std::string_view bytes, std::int64_t max_pixels) {
    attempt([&] {
      jpeg_create_decompress(&codec_);
      jpeg_mem_src(&codec_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
      jpeg_read_header(&codec_, TRUE);
    });
    check_pixel_count(codec_.image_width, codec_.image_height, max_pixels);
    const Survey survey = survey_of(bytes);
    if (survey.scans > most_scans) {
      fail(ErrorKind::unsupported, "it has {} scans, and the limit is {}", survey.scans,
           most_scans);
    }
    shows_cuts_ = codec_.arith_code == 0 && jpeg_has_multiple_scans(&codec_) == 0;
    const bool cmyk = codec_.num_components == 4;
    codec_.out_color_space = cmyk ? JCS_CMYK : JCS_RGB;
    Image image = read_pixels(cmyk ? 4 : 3);
    // Adobe's files, which are nearly all, store the inks inverted.
    if (cmyk && codec_.saw_Adobe_marker != 0) {
      for (std::uint8_t& ink : image.mutable_pixels()) ink = 255 - ink;
    }
    return {std::move(image), survey.exif.value_or(Exif()).orientation, survey.profile(), cmyk};
  }

 private:
  template <typename Calls>
  void attempt(const Calls& calls) {
    const bool survived = errors_.survives(calls);
    if (errors_.reached_end && (!survived || !shows_cuts_)) {
      fail(ErrorKind::bad_data, "the JPEG data is cut short");
    }
    if (!survived) fail(ErrorKind::bad_data, "bad JPEG data ({})", errors_.message.data());
  }

  Image read_pixels(int channels) {
    Image image(static_cast<int>(codec_.image_width), static_cast<int>(codec_.image_height),
                channels);
    std::uint8_t* pixels = image.mutable_pixels().data();
    attempt([&] {
      jpeg_start_decompress(&codec_);
      while (codec_.output_scanline < codec_.output_height) {
        JSAMPROW row =
            pixels + std::size_t{codec_.output_scanline} * codec_.output_width * channels;
        jpeg_read_scanlines(&codec_, &row, 1);
      }
    });
    return image;
  }

  Errors errors_;
  jpeg_decompress_struct codec_{};

  /// Lost pixels stop the decoding of one Huffman scan, so such a file may lack its end marker.
  bool shows_cuts_ = false;
};

/// Collects the output in a string.
struct Destination : jpeg_destination_mgr {
  Destination() : jpeg_destination_mgr(), bytes(1 << 16, '\0') {
    init_destination = [](j_compress_ptr codec) { of(codec).write_from(0); };
    empty_output_buffer = [](j_compress_ptr codec) -> boolean {
      if (!of(codec).grow()) ERREXIT1(codec, JERR_OUT_OF_MEMORY, 0);
      return TRUE;
    };
    term_destination = [](j_compress_ptr codec) {
      of(codec).bytes.resize(of(codec).bytes.size() - codec->dest->free_in_buffer);
    };
  }

  static Destination& of(j_compress_ptr codec) { return *static_cast<Destination*>(codec->dest); }

  void write_from(std::size_t offset) {
    next_output_byte = reinterpret_cast<JOCTET*>(bytes.data()) + offset;
    free_in_buffer = bytes.size() - offset;
  }

  bool grow() try {
    bytes.resize(2 * bytes.size());
    write_from(bytes.size() / 2);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }

  std::string bytes;
};

}  // namespace

StoredImage decode_jpeg(std::string_view bytes, std::int64_t max_pixels) {
  return Decoder().decode(bytes, max_pixels);
}

std::string encode_jpeg(const Image& image, const ImageWriteOptions& options) {
  const Image opaque = image.has_alpha() ? to_rgb(image) : image;
  // libjpeg only reads the rows, but does not say so.
  auto* pixels = const_cast<std::uint8_t*>(opaque.pixels().data());
  Errors errors;
  Destination destination;
  jpeg_compress_struct codec{.err = &errors};
  const bool survived = errors.survives([&] {
    jpeg_create_compress(&codec);
    codec.dest = &destination;
    codec.image_width = opaque.width();
    codec.image_height = opaque.height();
    codec.input_components = opaque.channels();
    codec.in_color_space = opaque.channels() == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&codec);
    jpeg_set_quality(&codec, options.quality, TRUE);
    // At high quality, halving the resolution of colour would be the largest loss.
    if (options.quality >= 90) codec.comp_info->h_samp_factor = codec.comp_info->v_samp_factor = 1;
    jpeg_start_compress(&codec, TRUE);
    while (codec.next_scanline < codec.image_height) {
      JSAMPROW row = pixels + std::size_t{codec.next_scanline} * opaque.width() * opaque.channels();
      jpeg_write_scanlines(&codec, &row, 1);
    }
    jpeg_finish_compress(&codec);
  });
  jpeg_destroy_compress(&codec);
  if (!survived) fail(ErrorKind::unsupported, "cannot encode JPEG ({})", errors.message.data());
  return std::move(destination.bytes);
}

}  // namespace warploom::media
