#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/vocabulary.h"

namespace warploom::text {

struct BpeDefinition {
  static constexpr int never = -1;

  MergeList merges;

  /// In place of the merges, as in SentencePiece: any two neighbours may merge into a token that
  /// has a rank. By id; the lowest goes first, and a token that no merge makes has `never`.
  std::vector<int> token_ranks;

  bool whole_words_first = false;  ///< A word that is itself a token skips the merges.
  bool byte_fallback = false;      ///< A character with no token becomes the tokens of its bytes.
  std::string unknown;             ///< Failing that, it becomes the token of this name.
  bool fuses_unknowns = false;     ///< One of those stands for a whole run of such characters.
  std::string word_end;            ///< Joined to the last character of each word, as CLIP's "</w>".
};

/// Byte-pair encoding: a word starts as single characters, and neighbours merge in a learned order.
class Bpe final : public SubwordModel {
 public:
  Bpe(BpeDefinition definition, const Vocabulary& vocabulary, std::string origin);

  void encode(std::string_view word, std::vector<TokenId>& ids) const override;

 private:
  /// A word before any merge: the names of its tokens, joined, and where each ends.
  struct Start {
    std::string names;
    std::vector<std::size_t> ends;
  };

  Start starting_tokens(std::string_view word) const;
  std::optional<int> rank_of(std::string_view joined, std::size_t left_length) const;

  BpeDefinition definition_;
  const Vocabulary& vocabulary_;
  std::string origin_;

  mutable std::once_flag merges_indexed_;
  mutable HashIndex merge_index_;
};

}  // namespace warploom::text
