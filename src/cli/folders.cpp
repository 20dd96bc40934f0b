#include "cli/folders.h"

#include <algorithm>

#include "base/fail.h"
#include "base/files.h"
#include "base/parse.h"

namespace warploom::cli {

namespace fs = std::filesystem;

bool has_extension(const fs::path& path, std::string_view extensions) {
  const std::string extension = to_lower(path.extension().string());
  while (!extensions.empty()) {
    if (extension == "." + std::string(take_until(extensions, ' '))) return true;
  }
  return false;
}

std::vector<std::string> expand_folders(const std::vector<std::string>& names,
                                        const std::function<bool(const fs::path&)>& is_wanted,
                                        std::string_view kind) {
  std::vector<std::string> files;
  for (const std::string& name : names) {
    std::error_code error;
    if (name == "-" || !fs::is_directory(name, error)) {
      files.push_back(name);
      continue;
    }
    const std::ptrdiff_t before = std::ssize(files);
    for (const auto& entry : fs::directory_iterator(name, error)) {
      std::error_code unknown;
      const bool is_hidden = entry.path().filename().string().starts_with('.');
      if (!is_hidden && !entry.is_directory(unknown) && is_wanted(entry.path())) {
        files.push_back(entry.path());
      }
    }
    if (error) fail_on_file("read the folder", name, error.value());
    if (std::ssize(files) == before) fail(ErrorKind::not_found, "{} holds no {}", name, kind);
    std::sort(files.begin() + before, files.end());
  }
  return files;
}

}  // namespace warploom::cli
