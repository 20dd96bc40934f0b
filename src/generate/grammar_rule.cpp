#include "generate/grammar_rule.h"

#include <algorithm>

namespace warploom::generate {

void GrammarRule::apply(const History& history, LogitEdits& edits) {
  const std::span<const TokenId> reply = history.reply();
  const auto common =
      static_cast<std::size_t>(std::ranges::mismatch(taken_, reply).in1 - taken_.begin());
  matcher_.take_back(taken_.size() - common);
  taken_.resize(common);
  for (const TokenId token : reply.subspan(common)) {
    if (!matcher_.take(token)) return;
    taken_.push_back(token);
  }
  edits.allow_only(matcher_.allowed());
}

}  // namespace warploom::generate
