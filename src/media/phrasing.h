#pragma once

// Where a reader would rather have a text broken.

#include <string_view>

namespace warploom::media {

/// From the best to the worst.
enum class Boundary {
  sentence,
  clause,
  conjunction,  ///< Before a word such as "and" or "which".
  phrase,       ///< Before a preposition, or after a particle.
  word,
  character,  ///< In a script without spaces, where it may be inside a word.
  bound,      ///< After an article, a preposition or a title, or inside a name.
  inside,     ///< Inside a word, or between a word and its punctuation.
};

/// Between two neighbours, of which each may start with a space. `after` is empty at the end.
Boundary boundary_between(std::u32string_view before, std::u32string_view after);

}  // namespace warploom::media
