#pragma once

// Pauses, from loudness alone. Unlike a voice detector's, they are relative to the sound around
// them, so some are found under music too.

#include <cstdint>
#include <span>
#include <vector>

#include "media/voice.h"

namespace warploom::whisper {

using media::Span;

/// The middle of the deepest and longest pause, in samples. Quiet counts up to `reach` from it.
std::int64_t best_pause(std::span<const float> samples, std::int64_t reach);

/// Cuts the samples at their best pauses, into at most `most` phrases of 1.5 s or more.
std::vector<Span> split_into_phrases(std::span<const float> samples, int most);

/// The part of `word` in which it is spoken, if it holds a pause. The alignment finds where each
/// token ends, so a pause usually comes before the word.
Span without_pause(std::span<const float> samples, Span word);

}  // namespace warploom::whisper
