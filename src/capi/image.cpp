#include "capi/image.h"

#include "capi/call.h"

namespace warploom::capi {

Image import_image(const warploom_image& given) {
  const std::uint8_t* first = &required(given.pixels, "pixels");
  Image image(given.width, given.height, given.channels);
  std::copy_n(first, image.pixels().size(), image.mutable_pixels().begin());
  return image;
}

warploom_image keep_image(Image image, Arena& arena) {
  const Image& kept = arena.keep(std::move(image));
  return {kept.width(), kept.height(), kept.channels(), kept.pixels().data()};
}

warploom_image* export_image(Image image) {
  Arena arena;
  return arena.release<warploom_image>(keep_image(std::move(image), arena));
}

}  // namespace warploom::capi

using namespace warploom;
using namespace warploom::capi;

warploom_status warploom_image_read(const char* path, const warploom_options* options,
                                    warploom_image** image) {
  return produce(image, [&] {
    const Call call(options, {"keep_alpha", "max_pixels"});
    ImageReadOptions settings;
    call.read("keep_alpha", settings.keep_alpha);
    call.read("max_pixels", settings.max_pixels);
    return export_image(read_image(required_text(path, "path"), settings));
  });
}

warploom_status warploom_image_write(const char* path, const warploom_image* image,
                                     const warploom_options* options) {
  return guarded([&] {
    const Call call(options, {"quality"});
    ImageWriteOptions settings;
    call.read("quality", settings.quality);
    write_image(required_text(path, "path"), import_image(required(image, "image")), settings);
  });
}
