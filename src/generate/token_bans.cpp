#include "generate/token_bans.h"

#include <algorithm>

namespace warploom::generate {

void TokenBans::apply(const History& history, LogitEdits& edits) {
  const std::span<const TokenId> tokens = history.tokens;
  const std::int64_t made = std::ssize(history.reply());
  const auto ban = [&](TokenId token) { edits.ban(token); };
  const auto ban_completion = [&](std::span<const TokenId> sequence) {
    const auto start = sequence.first(sequence.size() - 1);
    if (start.size() <= tokens.size() && std::ranges::equal(start, tokens.last(start.size()))) {
      ban(sequence.back());
    }
  };
  std::ranges::for_each(sequences, ban_completion);
  for (std::size_t i = 0; repeated_ngram > 0 && i + repeated_ngram <= tokens.size(); ++i) {
    ban_completion(tokens.subspan(i, repeated_ngram));
  }
  if (made == 0 && first && *first >= 0) {
    std::vector<std::uint32_t> bits(*first / 32 + 1);
    bits.back() = 1U << *first % 32;
    edits.allow_only(bits);
  }
  if (made == 0) std::ranges::for_each(at_start, ban);
  if (made < min_tokens) std::ranges::for_each(end_tokens, ban);
}

}  // namespace warploom::generate
