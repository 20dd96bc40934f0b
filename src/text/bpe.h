#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/definition.h"

namespace warploom::text {

/// Byte-pair encoding: a word starts as single characters, and neighbours merge in a learned order.
/// Decoding needs no hash table, so each is built when it is first used.
class Bpe {
 public:
  Bpe(BpeDefinition definition, std::string origin);

  TokenId size() const { return static_cast<TokenId>(definition_.names.size()); }

  /// Null if no token has this id.
  const std::string* name(TokenId id) const;
  std::optional<TokenId> find(std::string_view name) const;

  void encode(std::string_view word, std::vector<TokenId>& ids) const;

 private:
  struct Merge {
    int rank;
    TokenId result;
  };

  TokenId require(std::string_view name) const;
  void prepare_merges() const;
  const Merge* merge_of(TokenId left, TokenId right) const;

  BpeDefinition definition_;
  std::string origin_;

  mutable std::once_flag ids_built_;
  mutable std::unordered_map<std::string_view, TokenId> ids_;

  // Building this one can throw, after which std::call_once hangs on some platforms.
  mutable std::mutex merges_mutex_;
  mutable std::unordered_map<std::uint64_t, Merge> merges_;
};

}  // namespace warploom::text
