#pragma once

#include <optional>

#include "generate/logit_rule.h"

namespace warploom::generate {

/// The tokens that may not come next, by transformers' rules.
struct TokenBans final : LogitRule {
  std::vector<std::vector<TokenId>> sequences;  ///< None may be completed, and none is empty.
  std::vector<TokenId> at_start;
  std::size_t repeated_ngram = 0;  ///< No run of this many tokens may come twice; 0 for no rule.
  std::vector<TokenId> end_tokens;
  std::int64_t min_tokens = 0;   ///< Before one of `end_tokens` may come.
  std::optional<TokenId> first;  ///< The only one that may come first.

  void apply(const History& history, LogitEdits& edits) override;
};

}  // namespace warploom::generate
