#pragma once

// What a file holds, by its extension alone.

#include <filesystem>
#include <string>
#include <string_view>

#include "base/parse.h"

namespace warploom::media {

/// Whether its extension, in either case, is among `extensions`, which have spaces between them.
inline bool has_extension(const std::filesystem::path& path, std::string_view extensions) {
  const std::string extension = to_lower(path.extension().string());
  while (!extensions.empty()) {
    if (extension == "." + std::string(take_until(extensions, ' '))) return true;
  }
  return false;
}

inline bool names_image(const std::filesystem::path& path) {
  return has_extension(path, "jpg jpeg jpe jfif png webp heic heif hif avif tif tiff gif bmp");
}

inline bool names_video(const std::filesystem::path& path) {
  return has_extension(path,
                       "mp4 m4v mov mkv webm avi mpg mpeg ts mts m2ts wmv flv ogv 3gp mxf y4m ivf "
                       "h264 h265 hevc");
}

/// Whether it is named as the overlay, a mask or a cut-out of an image is.
inline bool names_segment_result(const std::filesystem::path& path) {
  const std::string kind = path.stem().extension().string();
  return path.extension() == ".png" &&
         (kind == ".overlay" || kind.starts_with(".mask-") || kind.starts_with(".cutout-"));
}

}  // namespace warploom::media
