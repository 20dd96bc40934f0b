#pragma once

#include <cstdint>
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

  /// Finds out which version of the model is current. All but `find_local` do so by themselves.
  virtual void refresh() {}

  /// The file, if it is on this machine already.
  virtual std::optional<std::filesystem::path> find_local(const std::string& name) = 0;

  /// Whether the model has the file. Nothing is downloaded.
  virtual bool contains(const std::string& name) = 0;

  /// Brings the file to this machine, or throws with the reason.
  virtual std::filesystem::path fetch(const std::string& name) = 0;

  /// The first `size` bytes of a file that is longer than that, and is not on this machine yet.
  virtual std::optional<std::string> peek(const std::string& /*name*/, std::int64_t /*size*/) {
    return std::nullopt;
  }

  /// The names of the files, as far as they can be found out.
  virtual std::vector<std::string> list() = 0;
};

inline bool is_torch_file(std::string_view name) {
  return name.ends_with(".bin") || name.ends_with(".pt") || name.ends_with(".pth") ||
         name.ends_with(".ckpt");
}

/// Whether `Checkpoint` takes a file of this name for weights.
inline bool is_weights_file(std::string_view name) {
  return name.ends_with(".safetensors") || name.ends_with(".gguf") || is_torch_file(name);
}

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
