#include "models/whisper/segments.h"

#include <algorithm>

namespace warploom::whisper {

Cuts cut_segments(std::span<const TokenId> tokens, const Vocabulary& vocabulary,
                  std::int64_t samples) {
  const auto time_of = [&](TokenId token) {
    return std::min((token - vocabulary.first_timestamp()) * samples_per_timestamp, samples);
  };
  Cuts cuts{.consumed = samples};
  if (tokens.empty()) return cuts;
  if (!vocabulary.is_timestamp(tokens.front())) return {{{0, samples, tokens}}, samples};

  // The rules have made timestamps open and close segments by turns, with text between them.
  std::size_t open = 0;
  for (std::size_t i = 1; i < tokens.size(); ++i) {
    if (i == open || !vocabulary.is_timestamp(tokens[i])) continue;
    cuts.segments.push_back(
        {time_of(tokens[open]), time_of(tokens[i]), tokens.subspan(open, i + 1 - open)});
    open = i + 1;
  }
  if (cuts.segments.empty()) {
    cuts.segments.push_back({time_of(tokens.front()), samples, tokens});
  } else if (open < tokens.size()) {
    cuts.consumed = cuts.segments.back().end;
  }
  return cuts;
}

}  // namespace warploom::whisper
