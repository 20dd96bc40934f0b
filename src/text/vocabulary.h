#pragma once

#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "text/hash_index.h"
#include "text/tables.h"

namespace warploom::text {

/// Tokens by id and by name. Decoding needs no index, so that is built when it is first used.
class Vocabulary {
 public:
  Vocabulary(NameList names, std::string_view origin);

  TokenId size() const { return names_.size(); }
  std::optional<std::string_view> name(TokenId id) const { return names_[id]; }
  std::optional<TokenId> find(std::string_view name) const;

 private:
  NameList names_;
  mutable std::once_flag indexed_;
  mutable HashIndex index_;
};

/// Cuts a word into tokens of a vocabulary, which must outlive it.
class SubwordModel {
 public:
  virtual ~SubwordModel() = default;

  virtual void encode(std::string_view word, std::vector<TokenId>& ids) const = 0;
};

}  // namespace warploom::text
