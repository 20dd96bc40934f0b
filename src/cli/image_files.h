#pragma once

#include <filesystem>
#include <string>

#include "base/parse.h"

namespace warploom::cli {

/// By its extension alone.
inline bool names_image(const std::filesystem::path& path) {
  const std::string extension = to_lower(path.extension().string());
  return extension == ".jpg" || extension == ".jpeg" || extension == ".png" || extension == ".webp";
}

/// For a word that may be a path or any text, so that it is no error if it is too long for a path.
inline bool names_file(const std::string& word) {
  std::error_code error;
  return std::filesystem::exists(word, error);
}

}  // namespace warploom::cli
