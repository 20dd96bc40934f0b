#include "formats/gguf_file_names.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/parse.h"
#include "formats/file_source.h"

namespace warploom::formats {

std::string shard_suffix(std::int64_t index, std::int64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", index + 1, count);
}

std::string_view without_shard_suffix(std::string_view name) {
  const std::size_t length = shard_suffix(0, 1).size();
  if (name.size() < length) return name;
  const std::string_view suffix = name.substr(name.size() - length);
  const auto number = parse_count(suffix.substr(1, 5)), count = parse_count(suffix.substr(10, 5));
  const bool is_shard = number && count && suffix == shard_suffix(*number - 1, *count);
  return is_shard ? name.substr(0, name.size() - length) : name;
}

std::vector<std::string> gguf_models_among(std::vector<std::string> names) {
  std::ranges::sort(names);
  std::set<std::string> stems;
  std::vector<std::string> models;
  for (const std::string& name : names) {
    // A projector for images accompanies a model, and is not one.
    if (!name.ends_with(".gguf") || name.find("mmproj") != name.npos || !stays_inside(name) ||
        name.starts_with('.')) {
      continue;
    }
    if (stems.emplace(without_shard_suffix(name)).second) models.push_back(name);
  }
  return models;
}

bool has_tag(std::string_view name, std::string_view tag) {
  const std::string text = "/" + to_lower(name), word = to_lower(tag);
  for (std::size_t at = text.find(word); at != text.npos; at = text.find(word, at + 1)) {
    // Q4_K is no word of Q4_K_M.
    if (std::string_view("/-._").find(text[at - 1]) != text.npos &&
        std::string_view("-.").find(text[at + word.size()]) != text.npos) {
      return true;
    }
  }
  return false;
}

std::string gguf_with_tag(const std::vector<std::string>& names, const std::string& tag,
                          const std::string& repository) {
  const std::vector<std::string> all = gguf_models_among(names);
  std::vector<std::string> tagged = all;
  std::erase_if(tagged, [&](const std::string& name) { return !has_tag(name, tag); });
  if (tagged.size() == 1) return tagged[0];
  if (!tagged.empty()) {
    reject("{} has several files of {}; add /FILE to its name in place of the tag, for one of: {}",
           repository, tag, fmt::join(tagged, ", "));
  }
  if (all.empty()) fail(ErrorKind::not_found, "no GGUF file of {} can be found", repository);
  fail(ErrorKind::not_found, "{} has no GGUF file of {}; it has: {}", repository, tag,
       fmt::join(all, ", "));
}

}  // namespace warploom::formats
