#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/parse.h"

namespace warploom::formats {

/// Where a checkpoint's files come from. Every name is one that `stays_inside` accepts.
class FileSource {
 public:
  virtual ~FileSource() = default;

  /// The file, if it is on this machine already.
  virtual std::optional<std::filesystem::path> find_local(const std::string& name) = 0;

  /// Whether the model has the file. Nothing is downloaded.
  virtual bool contains(const std::string& name) = 0;

  /// Brings the file to this machine, or throws with the reason.
  virtual std::filesystem::path fetch(const std::string& name) = 0;

  /// The names of the files, as far as they can be found out.
  virtual std::vector<std::string> list() = 0;
};

/// Whether `name`, joined to a folder, names something below that folder.
inline bool stays_inside(std::string_view name) {
  if (name.empty() || name.ends_with('/') || name.find('\0') != name.npos) return false;
  while (!name.empty()) {
    const std::string_view part = take_until(name, '/');
    if (part.empty() || part == "." || part == "..") return false;
  }
  return true;
}

}  // namespace warploom::formats
