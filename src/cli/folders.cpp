#include "cli/folders.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/files.h"

namespace warploom::cli {

namespace fs = std::filesystem;

namespace {

struct Listing {
  std::set<std::string> files, folders;
};

Listing list(const fs::path& folder, const std::function<bool(const fs::path&)>& is_wanted,
             std::error_code& error) {
  Listing listing;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().filename().string().starts_with('.')) continue;
    if (std::error_code unknown; entry.is_directory(unknown)) {
      listing.folders.insert(entry.path().string());
    } else if (is_wanted(entry.path())) {
      listing.files.insert(entry.path().string());
    }
  }
  return listing;
}

}  // namespace

std::vector<std::string> expand_folders(const std::vector<std::string>& names,
                                        const std::function<bool(const fs::path&)>& is_wanted,
                                        std::string_view kind, Console& console) {
  std::vector<std::string> files;
  for (const std::string& name : names) {
    std::error_code error;
    if (name == "-" || !fs::is_directory(name, error)) {
      files.push_back(name);
      continue;
    }
    const Listing listing = list(name, is_wanted, error);
    if (error) fail_on_file("read the folder", name, error.value());
    for (const std::string& inner : listing.folders) {
      // A folder that is named too is not left out.
      const auto is_inner = [&](const std::string& each) {
        return fs::equivalent(each, inner, error);
      };
      if (list(inner, is_wanted, error).files.empty() || std::ranges::any_of(names, is_inner))
        continue;
      console.warn(fmt::format("leaving out the folder {}; name it to take its files too", inner));
    }
    if (listing.files.empty()) fail(ErrorKind::not_found, "{} holds no {}", name, kind);
    files.insert(files.end(), listing.files.begin(), listing.files.end());
  }
  return files;
}

}  // namespace warploom::cli
