#pragma once

// Laying text out for reading.

#include <string>
#include <string_view>
#include <vector>

#include "warploom/transcript.h"

namespace warploom::media {

/// Strict UTF-8, trimmed. Control characters and line separators become spaces, as they would end a
/// cue, a row or a column.
std::string one_line(std::string_view bytes);

struct Cue {
  double start = 0;
  double end = 0;
  std::string text;  ///< Lines, of which none is blank.
};

/// A new cue starts when one is full, and after a pause between words.
std::vector<Cue> cut_cues(const Segment& segment, const SubtitleLayout& layout);

}  // namespace warploom::media
