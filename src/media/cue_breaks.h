#pragma once

// Choosing where cues and their lines end.

#include <cstddef>
#include <span>
#include <vector>

#include "media/subtitles.h"

namespace warploom::media {

/// In seconds.
constexpr double shortest_cue = 1, longest_cue = 7;

/// Seconds without speech, for which the screen is cleared.
constexpr double long_pause = 1;

/// For each cue, the index of the word that starts each of its lines, and then of the one after it.
/// Of all the ways to break `words`, it is the one that reads best.
std::vector<std::vector<std::size_t>> break_into_cues(std::span<const TimedText> words, int width,
                                                      int lines);

}  // namespace warploom::media
