#pragma once

#include <vector>

#include "models/whisper/segments.h"
#include "models/whisper/tape.h"
#include "models/whisper/window_decoder.h"

namespace warploom::whisper {

/// The text of a window on the recording's clock. For words, or with splices, the reading must have
/// its attention. Times are in order, lie in the consumed part, and leave out silence at a
/// segment's ends. No segment spans a splice.
std::vector<Segment> time_segments(const Frontend& frontend, const Window& window,
                                   const Reading& reading, const Cuts& cuts, bool with_words);

}  // namespace warploom::whisper
