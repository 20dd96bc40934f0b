#include "generate/penalties.h"

#include <algorithm>

#include "base/check_range.h"

namespace warploom::generate {

void Penalties::check() const {
  check_range("the repetition penalty", repetition, 0.01, 100);
  check_range("the presence penalty", presence, -2, 2);
  check_range("the frequency penalty", frequency, -2, 2);
  for (const auto& [token, amount] : bias) check_range("a logit bias", amount, -100, 100);
}

void Penalties::apply(const History& history, LogitEdits& edits) {
  if (repetition != 1) {
    const std::int64_t size = std::ssize(history.tokens);
    for (const TokenId token : history.tokens.last(window < 0 ? size : std::min(window, size))) {
      edits.penalise(token, repetition);
    }
  }
  if (frequency != 0) {
    for (const TokenId token : history.reply()) edits.shift(token, -frequency);
  }
  if (presence != 0) {
    distinct_.assign(history.reply().begin(), history.reply().end());
    std::ranges::sort(distinct_);
    distinct_.erase(std::ranges::unique(distinct_).begin(), distinct_.end());
    for (const TokenId token : distinct_) edits.shift(token, -presence);
  }
  for (const auto& [token, amount] : bias) edits.shift(token, amount);
}

}  // namespace warploom::generate
