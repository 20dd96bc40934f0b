#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "media/voice.h"
#include "models/whisper/splices.h"

namespace warploom::whisper {

using media::Span;

/// A stretch of audio that the model hears at once.
struct Window {
  std::int64_t start = 0;  ///< In the recording.
  std::vector<float> samples;
  std::vector<Splice> splices;

  /// In `samples`: what is neither silence nor steady noise. All of it, without a voice detector.
  std::vector<Span> sound;
  /// What Silero takes for speech, if it is used. It misses speech under music, so it only vouches.
  std::optional<std::vector<Span>> voice;

  bool whole = false;  ///< It ends in a pause or with the audio, and not inside a sentence.

  std::int64_t size() const { return std::ssize(samples); }

  /// From a place in `samples` to one in the recording, and back.
  std::int64_t position_of(std::int64_t offset) const {
    return start + with_silences(splices, offset);
  }
  std::int64_t offset_of(std::int64_t position) const {
    return without_silences(splices, position - start);
  }

  /// In seconds.
  double sound_in(const Span& part) const;
  double voice_in(const Span& part) const;
};

/// The parts of `spans` in `part`, counted from its beginning.
std::vector<Span> clip(const std::vector<Span>& spans, const Span& part);

}  // namespace warploom::whisper
