#pragma once

#include <bitset>
#include <functional>
#include <set>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/definition.h"

namespace warploom::text {

/// Finds added tokens by name, by id, and in text. The look-ups return null for an unknown token.
class AddedTokens {
 public:
  /// An added token, or else text that holds none.
  struct Piece {
    std::string_view text;
    const AddedToken* token = nullptr;
  };

  explicit AddedTokens(std::vector<AddedToken> tokens);
  AddedTokens(const AddedTokens&) = delete;
  AddedTokens& operator=(const AddedTokens&) = delete;

  /// One more than the largest id.
  TokenId size() const { return size_; }

  const AddedToken* find(std::string_view content) const;
  const AddedToken* find(TokenId id) const;

  std::vector<Piece> split(std::string_view text, bool match_special) const;

 private:
  const AddedToken* longest_at_start(std::string_view text, bool normalized) const;
  void split_once(std::string_view text, bool normalized, bool match_special,
                  std::vector<Piece>& pieces) const;

  std::vector<AddedToken> tokens_;
  TokenId size_ = 0;
  std::unordered_map<std::string_view, const AddedToken*> by_content_;
  std::unordered_map<TokenId, const AddedToken*> by_id_;
  std::bitset<256> first_bytes_;
  std::set<std::size_t, std::greater<>> lengths_;
};

}  // namespace warploom::text
