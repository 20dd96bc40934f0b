#pragma once

// What the names of GGUF files say.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace warploom::formats {

std::string shard_suffix(std::int64_t index, std::int64_t count);

/// The name without a suffix such as "-00002-of-00003.gguf".
std::string_view without_shard_suffix(std::string_view name);

/// Of a folder's files, one for each GGUF model, sorted.
std::vector<std::string> gguf_models_among(std::vector<std::string> names);

/// Whether a type such as "Q4_K_M" is a word of the name, in either case.
bool has_tag(std::string_view name, std::string_view tag);

/// The one of those models that has the tag. Throws, and lists them, if there is not just one.
std::string gguf_with_tag(const std::vector<std::string>& names, const std::string& tag,
                          const std::string& repository);

}  // namespace warploom::formats
