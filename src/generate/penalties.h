#pragma once

#include <map>

#include "generate/logit_rule.h"

namespace warploom::generate {

/// transformers' penalty for repeats, which counts the prompt too; OpenAI's two, which count only
/// the reply; and a bias for some tokens.
struct Penalties final : LogitRule {
  double repetition = 1;
  std::int64_t window = -1;  ///< How many of the latest tokens `repetition` counts; -1 for all.
  double presence = 0, frequency = 0;
  std::map<TokenId, double> bias;

  /// Throws for a setting that is out of range.
  void check() const;
  void apply(const History& history, LogitEdits& edits) override;

 private:
  std::vector<TokenId> distinct_;
};

}  // namespace warploom::generate
