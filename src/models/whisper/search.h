#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "models/whisper/listener.h"

namespace warploom::whisper {

struct Hypothesis {
  std::vector<TokenId> tokens;  ///< Without the end token.
  std::vector<float> logprobs;  ///< Of each of them.
  double logprob = 0;           ///< The sum over the tokens, and the end token if it was reached.
};

/// An unfinished hypothesis: that of row `parent` in the last step, followed by `token`.
struct Beam {
  Rules rules;
  TokenId token = 0;
  std::int32_t parent = 0;
  float token_logprob = 0;
  double logprob = 0;
  double score = 0;
  std::uint64_t text = 0;  ///< A hash of its tokens, in which all timestamps are alike.
};

/// Chooses the tokens of one window, a position at a time. It knows nothing of the model, and
/// allocates nothing while it advances.
class Search {
 public:
  virtual ~Search() = default;

  /// What to run next; none when the search is done. At first, the last token of the prompt.
  virtual std::span<const Beam> beams() const = 0;

  /// Takes the choices for each of `beams`.
  virtual void advance(std::span<const Choices> choices) = 0;

  virtual const Hypothesis& best() const = 0;
};

struct SearchOptions {
  int max_tokens = 0;
  bool timestamps = true;
  int beams = 1;
  TokenId last_of_prompt = 0;

  /// Of beams that differ only in their times, keeps the best. Otherwise, as in transformers, the
  /// first timestamps fill all places with one text.
  bool distinct_texts = false;
};

/// `vocabulary` must outlive the search.
std::unique_ptr<Search> make_search(const Vocabulary& vocabulary, const SearchOptions& options);

/// Throws, with a remedy, if the model has overflowed.
void require_finite(float value);

}  // namespace warploom::whisper
