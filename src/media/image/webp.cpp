#include <webp/decode.h>
#include <webp/demux.h>
#include <webp/encode.h>

#include <algorithm>
#include <memory>

#include "base/fail.h"
#include "media/image/codecs.h"
#include "media/image/exif.h"

namespace warploom::media {
namespace {

[[noreturn]] void fail_as_damaged() {
  fail(ErrorKind::bad_data, "the WebP data is damaged or cut short");
}

/// Empty if there is none.
std::string_view chunk_of(const WebPDemuxer* file, const char* name) {
  WebPChunkIterator found;
  if (WebPDemuxGetChunk(file, name, 1, &found) == 0) return {};
  const std::string_view bytes(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
  WebPDemuxReleaseChunkIterator(&found);
  return bytes;
}

/// WebP has no grey.
Image to_rgba(const Image& image) {
  if (image.channels() == 4) return image;
  Image rgba(image.width(), image.height(), 4);
  const int channels = image.channels(), colour_step = channels == 3 ? 1 : 0;
  const std::uint8_t* in = image.pixels().data();
  const auto out = rgba.mutable_pixels();
  for (std::size_t i = 0; i < out.size(); i += 4, in += channels) {
    for (int c = 0; c < 3; ++c) out[i + c] = in[c * colour_step];
    out[i + 3] = channels == 2 ? in[1] : 255;
  }
  return rgba;
}

}  // namespace

StoredImage decode_webp(std::string_view bytes, std::int64_t max_pixels) {
  const WebPData data{reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
  WebPBitstreamFeatures features;
  if (WebPGetFeatures(data.bytes, data.size, &features) != VP8_STATUS_OK) fail_as_damaged();
  check_pixel_count(features.width, features.height, max_pixels);

  // The decoder for animations reads stills too, as RGBA.
  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo canvas;
  std::uint8_t* frame = nullptr;
  int time = 0;
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &canvas) == 0 ||
      WebPAnimDecoderGetNext(decoder.get(), &frame, &time) == 0) {
    fail_as_damaged();
  }
  Image image(static_cast<int>(canvas.canvas_width), static_cast<int>(canvas.canvas_height), 4);
  std::copy_n(frame, image.pixels().size(), image.mutable_pixels().data());
  const WebPDemuxer* file = WebPAnimDecoderGetDemuxer(decoder.get());
  return {features.has_alpha != 0 ? image : to_rgb(image),
          read_exif(chunk_of(file, "EXIF")).orientation, std::string(chunk_of(file, "ICCP"))};
}

std::string encode_webp(const Image& image, const ImageWriteOptions& options) {
  const int width = image.width(), height = image.height();
  if (std::max(width, height) > WEBP_MAX_DIMENSION) {
    fail(ErrorKind::unsupported, "WebP cannot hold {}x{} pixels, as its sides end at {}; use PNG",
         width, height, WEBP_MAX_DIMENSION);
  }
  const Image rgba = to_rgba(image);
  const std::uint8_t* pixels = rgba.pixels().data();
  std::uint8_t* bytes = nullptr;
  const std::size_t size = options.quality == 100
                               ? WebPEncodeLosslessRGBA(pixels, width, height, 4 * width, &bytes)
                               : WebPEncodeRGBA(pixels, width, height, 4 * width,
                                                static_cast<float>(options.quality), &bytes);
  const std::unique_ptr<std::uint8_t, decltype(&WebPFree)> owner(bytes, WebPFree);
  if (size == 0) fail(ErrorKind::unsupported, "cannot encode {}x{} pixels as WebP", width, height);
  return {reinterpret_cast<const char*>(bytes), size};
}

}  // namespace warploom::media
