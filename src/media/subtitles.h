#pragma once

// Cutting speech into subtitles, as broadcasters do.

#include <cstdint>
#include <string>
#include <vector>

#include "warploom/transcript.h"

namespace warploom::media {

struct Cue {
  double start = 0;
  double end = 0;
  std::string text;  ///< Lines, of which none is blank.
};

/// A word, or a character of a script without spaces: text that is never broken.
struct TimedText {
  std::u32string text;  ///< With the space before it, if it has one.
  double start = 0;
  double end = 0;
  bool is_estimated = false;  ///< Its times are only its share of a segment.
  bool ends_segment = false;
};

/// Takes segments in order, and gives cues that do not overlap. The end of a segment waits for the
/// next one if it leaves a sentence open, or is too brief to be read.
class CueCutter {
 public:
  explicit CueCutter(const SubtitleLayout& layout);

  std::vector<Cue> add(const Segment& segment);

  /// Gives what waits, if nothing that starts at `seconds` or later could join it.
  std::vector<Cue> advance(double seconds);

  /// `duration` is that of the audio, or zero if it is unknown.
  std::vector<Cue> finish(double duration);

 private:
  void append(const Segment& segment);
  std::vector<Cue> take(bool may_wait, double limit);

  int width_, lines_;
  std::vector<TimedText> waiting_;
  double shown_until_ = 0;
};

}  // namespace warploom::media
