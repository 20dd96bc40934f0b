#pragma once

#include <filesystem>
#include <string>

#include "cli/folders.h"
#include "media/file_names.h"

namespace warploom::cli {

using media::names_image;

/// For a word that may be a path or any text, so that it is no error if it is too long for a path.
inline bool names_file(const std::string& word) {
  std::error_code error;
  return std::filesystem::exists(word, error);
}

/// For a word after a list of images.
inline bool is_prompt(const std::string& word, bool has_prompt) {
  return !has_prompt && !names_image(word) && !names_file(word);
}

}  // namespace warploom::cli
