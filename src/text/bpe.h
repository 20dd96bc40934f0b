#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/definition.h"
#include "text/hash_index.h"

namespace warploom::text {

/// Byte-pair encoding: a word starts as single characters, and neighbours merge in a learned order.
/// Decoding needs no index, so each is built when it is first used.
class Bpe {
 public:
  Bpe(BpeDefinition definition, std::string origin);

  TokenId size() const { return static_cast<TokenId>(definition_.names.size()); }

  /// Null if no token has this id.
  const std::string* name(TokenId id) const;
  std::optional<TokenId> find(std::string_view name) const;

  void encode(std::string_view word, std::vector<TokenId>& ids) const;

 private:
  std::optional<int> rank_of(std::string_view joined, std::size_t left_length) const;

  BpeDefinition definition_;
  std::string origin_;

  mutable std::once_flag names_indexed_;
  mutable HashIndex name_index_;
  mutable std::once_flag merges_indexed_;
  mutable HashIndex merge_index_;
};

}  // namespace warploom::text
