#pragma once

#include <cstdint>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include "models/whisper/vocabulary.h"

namespace warploom::whisper {

struct Hypothesis {
  std::vector<TokenId> tokens;  ///< Without the end token.
  double logprob = 0;           ///< The sum over the tokens, and the end token if it was reached.
};

/// Chooses the tokens of one window, a position at a time. It knows nothing of the model, and
/// allocates nothing while it advances.
class Search {
 public:
  virtual ~Search() = default;

  /// Takes, and overwrites, one row of logits for each of `tokens()`; at first, the prompt's row.
  virtual void advance(std::span<float> logits) = 0;

  virtual bool done() const = 0;

  /// What to run next: row i is the previous row `parents()[i]` followed by `tokens()[i]`.
  virtual std::span<const TokenId> tokens() const = 0;
  virtual std::span<const std::int32_t> parents() const = 0;

  virtual const Hypothesis& best() const = 0;
};

struct SearchOptions {
  int max_tokens = 0;
  bool timestamps = true;
  int beams = 1;
  double temperature = 0;  ///< Above 0, one row is sampled and `beams` has no effect.
};

/// `vocabulary` and `random` must outlive the search.
std::unique_ptr<Search> make_search(const Vocabulary& vocabulary, const SearchOptions& options,
                                    std::mt19937_64& random);

}  // namespace warploom::whisper
