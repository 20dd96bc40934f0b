#pragma once

#include <string_view>

#include "warploom/image.h"

namespace warploom::media {

struct Exif {
  int orientation = 1;        ///< From 1 to 8.
  bool is_adobe_rgb = false;  ///< Cameras say so here, and embed no profile.
};

/// Viewers ignore a block that is damaged, and so does this.
Exif read_exif(std::string_view block);

/// The image as it is displayed.
Image upright(const Image& stored, int orientation);

}  // namespace warploom::media
