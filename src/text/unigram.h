#pragma once

#include <string>

#include "text/added_tokens.h"
#include "text/vocabulary.h"

namespace warploom::text {

struct UnigramDefinition {
  std::vector<double> scores;  ///< Each token's log-probability.
  std::int64_t unknown = -1;
  bool byte_fallback = false;  ///< What has no token becomes the tokens of its bytes.
};

/// SentencePiece's unigram model: of all the ways to cut a word, the likeliest.
class Unigram final : public SubwordModel {
 public:
  /// No text makes the special ones of `added`, although the vocabulary spells them.
  Unigram(UnigramDefinition definition, const Vocabulary& vocabulary, const AddedTokens& added,
          std::string_view origin);

  void encode(std::string_view word, std::vector<TokenId>& ids) const override;

 private:
  /// The last token of the best way to cut a word up to some byte.
  struct Link {
    double score = 0;
    std::size_t length = 0;
    TokenId id = 0;
  };

  std::vector<Link> best_cuts(std::string_view word) const;
  void encode_unknown(std::string_view text, std::vector<TokenId>& ids) const;

  UnigramDefinition definition_;
  const Vocabulary& vocabulary_;
  std::vector<bool> is_special_;
  std::size_t longest_ = 0;
  double unknown_score_ = 0;
};

}  // namespace warploom::text
