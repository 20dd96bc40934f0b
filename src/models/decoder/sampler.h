#pragma once

#include <random>
#include <span>
#include <vector>

#include "warploom/tokenizer.h"

namespace warploom::decoder {

struct Sampling {
  double temperature = 0;
  std::int64_t top_k = 0;  ///< 0 keeps every token.
  double top_p = 1;
  double repetition_penalty = 1;
};

/// Chooses tokens in transformers' order: the penalty, the temperature, top-k, and then top-p.
/// Only the constructor allocates.
class Sampler {
 public:
  /// Throws for a setting that is out of range.
  Sampler(const Sampling& sampling, std::int64_t vocabulary, std::uint64_t seed);

  /// Makes a token subject to the repetition penalty, as those that `choose` returns are.
  void remember(TokenId token);

  /// Changes the logits, which must be finite.
  TokenId choose(std::span<float> logits);

  /// Whether `choose` would pick the same among only the `count` largest logits.
  bool looks_only_at(std::size_t count) const {
    return is_seen_.empty() &&
           (sampling_.temperature == 0 || (!best_.empty() && best_.size() <= count));
  }

 private:
  TokenId draw(std::span<const float> logits);

  Sampling sampling_;
  std::mt19937_64 random_;
  std::vector<bool> is_seen_;
  std::vector<TokenId> seen_, best_;
  std::vector<float> best_logits_;
};

}  // namespace warploom::decoder
