#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace warploom::formats {

/// A model on the hub, written "owner/name", "owner/name/file" or "owner/name:tag", and then any
/// "@revision".
struct HubId {
  std::string owner;
  std::string name;
  std::string revision = "main";  ///< A branch, a tag or a commit.
  std::string file;               ///< Empty unless one file is chosen.
  std::string tag;                ///< Such as "Q4_K_M": a part of the name of a GGUF file.

  std::string repository() const { return owner + "/" + name; }
  std::string cache_name() const { return "models--" + owner + "--" + name; }
};

/// A file, if one is named, must end in `extension`.
std::optional<HubId> parse_hub_id(std::string_view text, std::string_view extension = ".gguf");

/// Commits and etags become names in the cache, so those from a server must pass these checks.
bool is_commit(std::string_view text);
bool is_etag(std::string_view text);

}  // namespace warploom::formats
