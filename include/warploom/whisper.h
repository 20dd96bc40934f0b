#pragma once

// Speech to text with Whisper. See docs/guides/transcribe.md.

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/transcriber.h"

namespace warploom {

struct WhisperOptions {
  Precision precision = Precision::automatic;
  int batch = 0;  ///< The most windows that run at once; 0 chooses by the device and its memory.
};

/// Speech to text. Graphs are compiled on first use and kept. Copies are cheap, and may be used
/// from several threads, whose windows then run in one batch.
class Whisper {
 public:
  static constexpr std::string_view default_model = "openai/whisper-small";
  static constexpr int sample_rate = 16000;

  Whisper(const Checkpoint& checkpoint, const Device& device, const WhisperOptions& options = {});

  /// Reads `audio`, which must be at `sample_rate`, a few windows ahead of the model.
  Transcript transcribe(AudioReader& audio, const TranscribeOptions& options = {}) const;

  /// The codes of the languages that the model knows.
  std::vector<std::string> languages() const;

 private:
  friend class LiveTranscriber;

  struct State;
  std::shared_ptr<State> state_;
};

/// Transcribes audio as it arrives; final results go to `on_segment`. For one thread at a time.
/// It cannot be used after `finish`, or after a call has thrown.
class LiveTranscriber {
 public:
  explicit LiveTranscriber(const Whisper& model, TranscribeOptions options = {},
                           LiveOptions live = {});
  LiveTranscriber(LiveTranscriber&&) noexcept;
  LiveTranscriber& operator=(LiveTranscriber&&) noexcept;
  ~LiveTranscriber();

  /// Takes mono samples at Whisper::sample_rate, and returns when their results are delivered. It
  /// makes at most one guess, so a caller that has fallen behind catches up by pushing all it has.
  void push(std::span<const float> samples);

  /// Makes the rest final.
  Transcript finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace warploom
