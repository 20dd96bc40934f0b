#pragma once

#include <cstdint>
#include <optional>

namespace warploom::generate {

/// transformers' typical_p, epsilon_cutoff and eta_cutoff. Each applies only between 0 and 1.
struct Cutoffs {
  double typical_p = 1, epsilon = 0, eta = 0;
};

/// How a token is drawn, once the rules have changed the logits. The settings apply in this order.
struct Sampling {
  double temperature = 0;  ///< 0 takes the first of the likeliest tokens.
  std::int64_t top_k = 0;  ///< 0 or -1 keeps every token.
  double top_p = 1;
  double min_p = 0;
  Cutoffs cutoffs;

  /// With a token's position, it decides the draw: not what else is in the step, nor what was
  /// guessed.
  std::uint64_t seed = 0;
  std::optional<int> logprobs;  ///< See GenerateOptions.

  static constexpr int most_logprobs = 20;

  /// Throws for a setting that is out of range.
  void check() const;
};

}  // namespace warploom::generate
