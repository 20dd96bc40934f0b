#pragma once

#include <cstdint>
#include <limits>

#include "models/whisper/vocabulary.h"

namespace warploom::whisper {

/// The score of a token that may not come next.
inline constexpr float forbidden = -std::numeric_limits<float>::infinity();

/// Always less the suppressed tokens.
enum class AllowedText : std::uint8_t {
  none,
  end,      ///< Only the end of the transcript.
  opening,  ///< Any that is not suppressed at the start.
  any,
};

/// Which tokens may follow those of one hypothesis. With timestamps, a transcript is a series of
/// segments of the form <start> text <end>, whose times never go back.
class Rules {
 public:
  Rules(const Vocabulary& vocabulary, bool timestamps)
      : vocabulary_(&vocabulary), place_(timestamps ? Place::beginning : Place::untimed) {}

  struct Range {
    TokenId begin = 0;
    TokenId end = 0;
  };

  AllowedText allowed_text() const;
  Range allowed_timestamps() const;

  void accept(TokenId token);

 private:
  enum class Place { untimed, beginning, after_start, in_text, after_end };

  const Vocabulary* vocabulary_;
  Place place_;
  bool first_token_ = true;
  TokenId last_timestamp_ = 0;
};

}  // namespace warploom::whisper
