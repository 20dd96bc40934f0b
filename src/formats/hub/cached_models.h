#pragma once

// Listing and removing what is in the hub's cache, whose layout is in repository.h.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace warploom::formats {

/// A revision of a repository; or, of one that has only GGUF models, one of those.
struct CachedModel {
  std::string id, commit;
  std::filesystem::path path;  ///< It opens without the hub.
  std::uint64_t bytes = 0;     ///< With the files that it shares with other revisions.
};

std::vector<CachedModel> list_cached_models(const std::filesystem::path& cache);

struct Removal {
  std::vector<std::string> files;  ///< The real paths that they had.
  std::uint64_t bytes = 0;
};

/// `model` is a hub id. Without a revision it stands for all, and without a file or a tag for all
/// files. A blob stays while any other revision or file has it. Throws, with nothing removed, if
/// nothing matches or the repository is being downloaded.
Removal remove_cached_model(const std::string& model, const std::filesystem::path& cache);

}  // namespace warploom::formats
