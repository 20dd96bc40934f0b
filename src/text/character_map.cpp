#include "text/character_map.h"

#include <cstring>

#include "base/fail.h"
#include "base/utf8.h"
#include "text/limits.h"
#include "text/unicode.h"

namespace warploom::text {
namespace {

// The fields of a unit, in the layout of the Darts-clone library. Leaves have the top bit.
constexpr std::uint32_t leaf_bit = 1U << 31;
std::uint32_t label_of(std::uint32_t unit) { return unit & (leaf_bit | 0xFF); }
bool ends_a_key(std::uint32_t unit) { return (unit & 0x100) != 0; }
std::uint32_t offset_of(std::uint32_t unit) { return unit >> 10 << ((unit & 0x200) != 0 ? 8 : 0); }

/// A longer grapheme is looked up character by character.
constexpr std::size_t longest_grapheme = 5;

}  // namespace

CharacterMap::CharacterMap(std::string_view bytes, std::string origin)
    : origin_(std::move(origin)) {
  std::uint32_t trie_bytes = 0;
  if (bytes.size() < sizeof trie_bytes) refuse();
  std::memcpy(&trie_bytes, bytes.data(), sizeof trie_bytes);
  bytes.remove_prefix(sizeof trie_bytes);
  if (trie_bytes == 0 || trie_bytes % 4 != 0 || trie_bytes > bytes.size()) refuse();
  units_.resize(trie_bytes / 4);
  std::memcpy(units_.data(), bytes.data(), trie_bytes);
  replacements_ = bytes.substr(trie_bytes);
}

void CharacterMap::refuse() const {
  fail(ErrorKind::bad_data, "{}: the precompiled character map is damaged", origin_);
}

std::optional<std::string_view> CharacterMap::replacement(std::string_view key) const {
  std::size_t at = offset_of(units_[0]);
  for (const char character : key) {
    const auto byte = static_cast<unsigned char>(character);
    at ^= byte;
    if (byte == 0 || at >= units_.size() || label_of(units_[at]) != byte) break;
    const std::uint32_t unit = units_[at];
    at ^= offset_of(unit);
    if (!ends_a_key(unit)) continue;
    if (at >= units_.size() || (units_[at] & ~leaf_bit) >= replacements_.size()) refuse();
    const std::string_view found = replacements_.c_str() + (units_[at] & ~leaf_bit);
    if (!is_utf8(found)) refuse();
    return found;
  }
  return std::nullopt;
}

std::string CharacterMap::operator()(std::string_view text) const {
  std::string result;
  for (std::string_view rest = text; !rest.empty();) {
    std::string_view grapheme = rest.substr(0, grapheme_length(rest));
    rest.remove_prefix(grapheme.size());
    if (const auto whole =
            grapheme.size() <= longest_grapheme ? replacement(grapheme) : std::nullopt) {
      result += *whole;
      grapheme = {};
    }
    while (!grapheme.empty()) {
      const std::string_view character = grapheme.substr(0, first_character(grapheme).length);
      result += replacement(character).value_or(character);
      grapheme.remove_prefix(character.size());
      check_growth(text.size(), result.size());
    }
    check_growth(text.size(), result.size());
  }
  return result;
}

}  // namespace warploom::text
