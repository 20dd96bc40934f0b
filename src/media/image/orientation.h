#pragma once

#include <optional>
#include <string_view>

#include "warploom/image.h"

namespace warploom::media {

/// The orientation tag of an EXIF block. Viewers ignore one that is damaged, and so does this.
std::optional<int> exif_orientation(std::string_view exif);

/// The image as it is displayed.
Image upright(const Image& stored, int orientation);

}  // namespace warploom::media
