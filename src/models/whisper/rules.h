#pragma once

#include <span>

#include "models/whisper/vocabulary.h"

namespace warploom::whisper {

/// The tokens that may come next: a run of ids, in which forbidden ones have a logit of -inf.
struct Choices {
  TokenId first = 0;
  std::span<const float> logits;
  float peak = 0;
  float log_total = 0;

  float logit(TokenId token) const { return logits[token - first]; }

  /// Among these choices alone.
  float logprob(TokenId token) const { return logit(token) - log_total; }
};

/// Which tokens may follow those of one hypothesis. With timestamps, a transcript is a series of
/// segments of the form <start> text <end>, whose times never go back.
class Rules {
 public:
  Rules(const Vocabulary& vocabulary, bool timestamps)
      : vocabulary_(&vocabulary), place_(timestamps ? Place::beginning : Place::untimed) {}

  /// Overwrites some of `logits`. Throws if any is not finite.
  Choices apply(std::span<float> logits) const;

  void accept(TokenId token);

 private:
  enum class Place { untimed, beginning, after_start, in_text, after_end };

  struct Range {
    TokenId begin = 0;
    TokenId end = 0;
  };

  Range allowed_text() const;
  Range allowed_timestamps() const;

  const Vocabulary* vocabulary_;
  Place place_;
  bool first_token_ = true;
  TokenId last_timestamp_ = 0;
};

/// Throws, with a remedy, if the model has overflowed.
void require_finite(std::span<const float> logits);

}  // namespace warploom::whisper
