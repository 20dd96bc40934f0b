#pragma once

#include <vector>

#include "support/support.h"
#include "warploom/whisper.h"

namespace warploom::whisper {

inline std::vector<float> noise(std::int64_t samples) {
  const Array array = test::random_floats({samples}, 1, 0.1F);
  return {array.values<float>().begin(), array.values<float>().end()};
}

inline Transcript transcribe(const Whisper& model, std::vector<float> samples,
                             const TranscribeOptions& options = {}) {
  AudioReader audio(std::move(samples), Whisper::sample_rate, Whisper::sample_rate);
  return model.transcribe(audio, options);
}

inline void expect_ordered_times(const Transcript& transcript) {
  double clock = 0;
  for (const Segment& segment : transcript.segments) {
    EXPECT_LE(clock, segment.start);
    EXPECT_LT(segment.start, segment.end);
    clock = segment.start;
    std::string text;
    for (const Word& word : segment.words) {
      EXPECT_LE(clock, word.start);
      EXPECT_LE(word.start, word.end);
      clock = word.end;
      text += word.word;
    }
    EXPECT_LE(clock, segment.end);
    EXPECT_EQ(text, segment.words.empty() ? "" : segment.text);
    clock = segment.end;
  }
  EXPECT_LE(clock, transcript.duration);
}

}  // namespace warploom::whisper
