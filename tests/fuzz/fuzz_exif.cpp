#include "harness.h"
#include "media/image/exif.h"

namespace warploom {

void fuzz::consume(std::string_view bytes) {
  for (const std::string_view start : {"Exif", "II*", "MM"}) {
    const std::string_view block = bytes.substr(std::min(bytes.find(start), bytes.size()));
    const int orientation = media::read_exif(block).orientation;
    expect(orientation >= 1 && orientation <= 8, "an orientation is from 1 to 8");
  }
  // Each format has its own place for the block.
  decode_image(bytes, {.max_pixels = 1 << 14});
}

}  // namespace warploom
