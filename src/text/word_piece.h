#pragma once

#include <string>

#include "text/vocabulary.h"

namespace warploom::text {

struct WordPieceDefinition {
  std::string unknown;
  std::string prefix;             ///< Marks the tokens that go on with a word, as "##".
  std::int64_t longest_word = 0;  ///< In characters. A longer one is unknown.
};

/// BERT's subwords: the longest token that the word starts with, and so on with the rest.
class WordPiece final : public SubwordModel {
 public:
  WordPiece(WordPieceDefinition definition, const Vocabulary& vocabulary, std::string_view origin);

  void encode(std::string_view word, std::vector<TokenId>& ids) const override;

 private:
  bool encode_known(std::string_view word, std::vector<TokenId>& ids) const;

  WordPieceDefinition definition_;
  const Vocabulary& vocabulary_;
  TokenId unknown_ = 0;
};

}  // namespace warploom::text
