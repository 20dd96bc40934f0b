#pragma once

#include <cstdint>

#include "generate/model.h"

namespace warploom::generate {

/// The sizes that steps are padded to, and what they cost. On a GPU each size is compiled and tuned
/// for itself, and a few more rows cost little. On the CPU it is the other way round.
class StepSizes {
 public:
  /// `rows` is the most sequences that run at once. Steps have `halvings` times half the usual
  /// tokens, but never fewer than their choices need.
  StepSizes(bool is_accelerated, int rows, int halvings = 0);

  /// For a GPU whose model is partly in main memory. The CPU then does the short steps.
  void set_split() { is_split_ = true; }
  bool is_split() const { return is_split_; }

  bool is_accelerated() const { return is_accelerated_; }
  const StepLimits& limits() const { return limits_; }

  /// For a ragged step.
  std::int64_t tokens_for(std::int64_t tokens) const;
  /// For a step with one token in each row, and for rows of logits.
  std::int64_t rows_for(std::int64_t rows) const;

  /// See Runner::best_part.
  std::int64_t best_part(std::int64_t tokens, bool is_last) const;

  /// Reading the weights takes as long as the arithmetic of so many tokens.
  double run_cost() const { return is_accelerated_ ? 200 : 6; }

 private:
  bool is_accelerated_;
  bool is_split_ = false;
  StepLimits limits_;
};

}  // namespace warploom::generate
