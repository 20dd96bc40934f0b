#pragma once

#include <bitset>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/marked_text.h"
#include "text/normalizer.h"
#include "warploom/tokenizer.h"

namespace warploom::text {

/// A token that is found in the text as it is spelled, before the text is cut into words.
struct AddedToken {
  std::string content;
  TokenId id = 0;
  bool special = false;
  bool normalized = false;   ///< Looked for after the others, in the normalized text between them.
  bool strips_left = false;  ///< Swallows the white space before it.
  bool strips_right = false;
  bool whole_word = false;  ///< Does not count next to a letter or a digit.
};

/// Finds added tokens by name, by id, and in text. The look-ups return null for an unknown token.
class AddedTokens {
 public:
  /// An added token, or else normalized text that holds none.
  struct Piece {
    std::string text;
    const AddedToken* token = nullptr;
    bool opens = false;  ///< It is the very start of the input.
  };

  AddedTokens(std::vector<AddedToken> tokens, Normalizer normalizer);
  AddedTokens(const AddedTokens&) = delete;
  AddedTokens& operator=(const AddedTokens&) = delete;

  /// One more than the largest id.
  TokenId size() const { return size_; }

  const AddedToken* find(std::string_view content) const;
  const AddedToken* find(TokenId id) const;

  /// The text that a token matches, which is also what it decodes from.
  std::string spelling(const AddedToken& token) const {
    return token.normalized ? normalizer_(token.content) : token.content;
  }

  /// A special token is found only where none of its bytes is marked as plain.
  std::vector<Piece> split(const MarkedText& text) const;

 private:
  /// Looks for a set of spellings, the leftmost first and the longest among those.
  class Finder {
   public:
    /// A token, or else the stretch of text between two.
    struct Found {
      std::size_t start = 0;
      std::size_t length = 0;
      const AddedToken* token = nullptr;
    };

    void add(std::string spelling, const AddedToken& token);
    bool has_special() const { return has_special_; }
    std::vector<Found> split(const MarkedText& text) const;

   private:
    struct Hash : std::hash<std::string_view> {
      using is_transparent = void;
    };

    Found longest_at(std::string_view text, std::size_t at) const;

    std::unordered_map<std::string, const AddedToken*, Hash, std::equal_to<>> tokens_;
    std::bitset<256> first_bytes_;
    std::set<std::size_t, std::greater<>> lengths_;
    bool has_special_ = false;
  };

  MarkedText normalize(const MarkedText& text) const;

  std::vector<AddedToken> tokens_;
  Normalizer normalizer_;
  TokenId size_ = 0;
  std::unordered_map<std::string_view, const AddedToken*> by_content_;
  std::unordered_map<TokenId, const AddedToken*> by_id_;
  Finder as_written_;
  Finder as_normalized_;
};

}  // namespace warploom::text
