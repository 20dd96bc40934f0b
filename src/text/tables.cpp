#include "text/tables.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "base/parse.h"
#include "base/utf8.h"

namespace warploom::text {
namespace {

/// Real vocabularies reach 2^18.
constexpr std::int64_t max_id = 1 << 22;

/// Returns the new length.
std::int32_t append(std::string& text, std::string_view more) {
  if (text.size() + more.size() > std::numeric_limits<std::int32_t>::max()) {
    fail(ErrorKind::unsupported, "a tokenizer's tables may hold at most 2 GiB of text");
  }
  return static_cast<std::int32_t>(text.append(more).size());
}

}  // namespace

TokenId checked_id(std::int64_t id, std::string_view token, std::string_view origin) {
  if (id < 0 || id > max_id) {
    fail(ErrorKind::bad_data, "{}: the id of \"{}\" is not between 0 and {}", origin, token,
         max_id);
  }
  return static_cast<TokenId>(id);
}

void NameList::set(TokenId id, std::string_view name) {
  if (id >= size()) places_.resize(id + 1);
  const auto start = static_cast<std::int32_t>(text_.size());
  places_[id] = {start, append(text_, name) - start};
}

std::optional<TokenId> NameList::search(std::string_view name) const {
  for (TokenId id = 0; id < size(); ++id) {
    if ((*this)[id] == name) return id;
  }
  return std::nullopt;
}

void MergeList::add_part(std::string_view part) { bounds_.push_back(append(text_, part)); }

void MergeList::add_line(std::string_view line, std::string_view origin) {
  if (std::ranges::count(line, ' ') != 1) {
    fail(ErrorKind::bad_data, "{}: the merge \"{}\" is not two tokens", origin, repair_utf8(line));
  }
  add_part(take_until(line, ' '));
  add_part(line);
}

}  // namespace warploom::text
