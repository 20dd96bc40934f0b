#pragma once

#include <vector>

#include "warploom/config.h"
#include "warploom/tokenizer.h"

namespace warploom::text {

/// The tokens that a model expects around a text.
struct Frame {
  std::vector<TokenId> before;
  std::vector<TokenId> after;

  /// A token, or one of the texts of a pair.
  struct Item {
    static constexpr TokenId first_text = -1, second_text = -2;

    TokenId id = 0;
    std::int32_t type = 0;
  };
  std::vector<Item> pair;  ///< Empty if the model takes no pairs.
};

Frame read_post_processor(const Config& tokenizer);

/// [CLS] A [SEP] B [SEP], where B and its [SEP] have type 1.
Frame bert_frame(TokenId cls, TokenId sep);

/// <s> A </s> </s> B </s>, all of type 0.
Frame roberta_frame(TokenId cls, TokenId sep);

}  // namespace warploom::text
