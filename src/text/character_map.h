#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace warploom::text {

/// SentencePiece's precompiled normalizer: a double-array trie from characters to what replaces
/// them. It is applied as the `tokenizers` library applies it.
class CharacterMap {
 public:
  CharacterMap(std::string_view bytes, std::string origin);

  std::string operator()(std::string_view text) const;

 private:
  /// For the shortest start of `key` that has one.
  std::optional<std::string_view> replacement(std::string_view key) const;
  [[noreturn]] void refuse() const;

  std::vector<std::uint32_t> units_;
  std::string replacements_;  ///< Each ends with a zero byte.
  std::string origin_;
};

}  // namespace warploom::text
