#pragma once

#include "generate/logit_rule.h"
#include "text/grammar.h"

namespace warploom::generate {

/// Allows only the tokens with which the reply can still come to match a grammar.
class GrammarRule final : public LogitRule {
 public:
  explicit GrammarRule(text::GrammarMatcher matcher) : matcher_(std::move(matcher)) {}

  void apply(const History& history, LogitEdits& edits) override;

 private:
  text::GrammarMatcher matcher_;
  std::vector<TokenId> taken_;  ///< By the matcher.
};

}  // namespace warploom::generate
