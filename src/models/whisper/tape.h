#pragma once

#include <optional>
#include <span>
#include <vector>

#include "media/voice.h"

namespace warploom::whisper {

using media::Span;

/// A stretch of audio that the model hears at once. Nothing is ever cut from inside it, so its
/// times are those of the recording.
struct Window {
  std::int64_t start = 0;
  std::vector<float> samples;
  std::vector<Span> speech;  ///< From `start`. All of it, without a voice detector.
  bool whole = false;        ///< It ends in a pause or with the audio, and not inside a sentence.

  std::int64_t size() const { return std::ssize(samples); }
  std::int64_t speech_after(std::int64_t position) const;
  Window rest(std::int64_t position) const;
};

struct TapeOptions {
  std::int64_t window = 0;      ///< The most samples in one.
  std::int64_t long_pause = 0;  ///< Ends a window.
  bool whole_windows = false;   ///< Cuts a full window back to its quietest late moment.
};

/// The audio that is not dealt with yet. It drops what is not speech, and cuts the rest into
/// windows.
class Tape {
 public:
  /// `origin` is the position of the first sample.
  Tape(const std::optional<VoiceDetector>& voice, std::int64_t origin, const TapeOptions& options);

  void append(std::span<const float> samples);
  void close();

  std::int64_t begin() const { return begin_; }
  std::int64_t end() const { return begin_ + std::ssize(samples_); }

  /// Nothing if more audio is needed to tell, or if none is left. It stays until it is consumed.
  std::optional<Window> next();

  /// The speech that is not in a window yet, for a guess. Call `next` first.
  std::optional<Window> unfinished() const;

  void consume_to(std::int64_t position);

 private:
  std::vector<Span> speech() const;
  std::int64_t settled() const;
  void skip_silence();
  std::int64_t quietest_late_moment() const;
  Window cut(std::int64_t end, bool whole) const;

  TapeOptions options_;
  std::int64_t margin_;  ///< Kept around speech, whose edges a detector misses.
  std::int64_t slack_;   ///< Less silence than this at an end of a window is not worth cutting.
  std::optional<media::SpeechFinder> finder_;
  std::vector<float> samples_;
  std::int64_t begin_;
  bool closed_ = false;
};

}  // namespace warploom::whisper
