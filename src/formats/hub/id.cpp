#include "formats/hub/id.h"

#include "base/parse.h"
#include "formats/file_source.h"

namespace warploom::formats {
namespace {

bool is_plain_name(std::string_view text, std::size_t longest) {
  constexpr std::string_view allowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
  return !text.empty() && text.size() <= longest && text.find_first_not_of(allowed) == text.npos &&
         text.front() != '.' && text.front() != '-';
}

/// The hub's rule. It forbids "--", which separates owner from name in the cache.
bool is_hub_name(std::string_view text) {
  return is_plain_name(text, 96) && text.find("--") == text.npos && text.find("..") == text.npos;
}

}  // namespace

std::optional<HubId> parse_hub_id(std::string_view text, std::string_view extension) {
  const bool has_revision = text.find('@') != text.npos;
  HubId id;
  id.owner = take_until(text, '/');
  std::string_view path = take_until(text, '@');
  const bool has_file = path.find('/') != path.npos;
  std::string_view name = take_until(path, '/');
  const bool has_tag = name.find(':') != name.npos;
  id.name = take_until(name, ':');
  id.tag = name;
  if (has_tag && (has_file || !is_plain_name(id.tag, 96))) return std::nullopt;
  id.file = path;
  if (has_file && !(stays_inside(path) && path.ends_with(extension))) return std::nullopt;
  if (has_revision) id.revision = text;
  if (!is_hub_name(id.owner) || !is_hub_name(id.name) || !stays_inside(id.revision)) {
    return std::nullopt;
  }
  return id;
}

bool is_commit(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == text.npos;
}

bool is_etag(std::string_view text) { return is_plain_name(text, 128); }

}  // namespace warploom::formats
