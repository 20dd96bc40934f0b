#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "warploom/tokenizer.h"

namespace warploom::decoder {

/// The tokens that may not come next, by transformers' rules.
struct TokenBans {
  std::vector<std::vector<TokenId>> sequences;  ///< None may be completed, and none is empty.
  std::vector<TokenId> at_start;
  std::size_t repeated_ngram = 0;  ///< No run of this many tokens may come twice; 0 for no rule.
  std::vector<TokenId> end_tokens;
  std::int64_t min_tokens = 0;   ///< Before one of `end_tokens` may come.
  std::optional<TokenId> first;  ///< The only one that may come first.

  /// Whether any rule holds once `made` new tokens have been chosen.
  bool apply_after(std::int64_t made) const;

  /// Sets their logits to -infinity. `history` is the prompt and then the new tokens.
  void apply(std::span<const TokenId> history, std::int64_t made, std::span<float> logits) const;
};

}  // namespace warploom::decoder
