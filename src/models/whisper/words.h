#pragma once

#include <span>
#include <string>
#include <vector>

#include "warploom/transcript.h"

namespace warploom::whisper {

/// A text token, which may start or end inside a character.
struct TimedToken {
  std::string bytes;
  double start = 0;
  double end = 0;
  double probability = 0;
};

/// Joins the tokens of a segment. Punctuation is not spoken, so its time is a gap between words.
std::vector<Word> join_words(std::span<const TimedToken> tokens);

/// The index of the first token of each of those words.
std::vector<std::size_t> word_starts(std::span<const TimedToken> tokens);

/// The alignment gives all of a pause to a word beside it. This takes it back from a word that
/// opens or closes a phrase, and is more than twice as long as the median.
void shorten_long_words(std::span<Segment> segments);

}  // namespace warploom::whisper
