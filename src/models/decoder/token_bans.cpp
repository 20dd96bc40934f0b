#include "models/decoder/token_bans.h"

#include <algorithm>
#include <limits>

namespace warploom::decoder {

bool TokenBans::apply_after(std::int64_t made) const {
  return !sequences.empty() || repeated_ngram > 0 || made < min_tokens ||
         (made == 0 && (first || !at_start.empty()));
}

void TokenBans::apply(std::span<const TokenId> history, std::int64_t made,
                      std::span<float> logits) const {
  const auto ban = [&](TokenId token) {
    if (token < 0 || token >= std::ssize(logits)) return;
    logits[token] = -std::numeric_limits<float>::infinity();
  };
  const auto ban_completion = [&](std::span<const TokenId> sequence) {
    const auto start = sequence.first(sequence.size() - 1);
    if (start.size() <= history.size() && std::ranges::equal(start, history.last(start.size()))) {
      ban(sequence.back());
    }
  };
  std::ranges::for_each(sequences, ban_completion);
  for (std::size_t i = 0; repeated_ngram > 0 && i + repeated_ngram <= history.size(); ++i) {
    ban_completion(history.subspan(i, repeated_ngram));
  }
  for (TokenId token = 0; made == 0 && first && token < std::ssize(logits); ++token) {
    if (token != *first) ban(token);
  }
  if (made == 0) std::ranges::for_each(at_start, ban);
  if (made < min_tokens) std::ranges::for_each(end_tokens, ban);
}

}  // namespace warploom::decoder
