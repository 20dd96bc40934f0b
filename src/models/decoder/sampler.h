#pragma once

#include <random>
#include <span>
#include <vector>

#include "models/decoder/cutoffs.h"
#include "models/decoder/token_bans.h"

namespace warploom::decoder {

struct Sampling {
  double temperature = 0;
  std::int64_t top_k = 0;  ///< 0 or -1 keeps every token.
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;
  std::int64_t penalty_window = -1;  ///< How many of the latest tokens it counts; -1 for all.
  Cutoffs cutoffs;
};

/// Chooses tokens in transformers' order: the penalty, the bans, the temperature, top-k, top-p,
/// min-p and then the cutoffs. Within what `reserve` was told, it allocates nothing.
class Sampler {
 public:
  /// Throws for a setting that is out of range.
  Sampler(const Sampling& sampling, std::int64_t vocabulary, std::uint64_t seed,
          TokenBans bans = {});

  void reserve(std::size_t tokens) { history_.reserve(tokens); }

  /// Makes a token count for the penalty and the bans, as those that `choose` returns do.
  void remember(TokenId token);

  /// Changes the logits, which must be finite.
  TokenId choose(std::span<float> logits);

  /// Whether `choose` would pick the same among only the `count` largest logits.
  bool looks_only_at(std::size_t count) const {
    return !needs_history() &&
           (sampling_.temperature == 0 || (!best_.empty() && best_.size() <= count));
  }

 private:
  bool needs_history() const { return !is_penalised_.empty() || bans_.apply_after(made_); }
  void penalise(std::span<float> logits);
  TokenId draw(std::span<const float> logits);

  Sampling sampling_;
  TokenBans bans_;
  std::mt19937_64 random_;
  std::int64_t made_ = 0;
  std::vector<bool> is_penalised_;  ///< All false between choices; empty without a penalty.
  std::vector<TokenId> history_, best_;
  std::vector<float> best_logits_;
  Distribution distribution_;  ///< Only for the cutoffs.
};

}  // namespace warploom::decoder
