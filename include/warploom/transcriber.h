#pragma once

// The task of turning speech into text.

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "warploom/audio.h"
#include "warploom/tasks.h"
#include "warploom/transcript.h"

namespace warploom {

enum class WhisperTask {
  transcribe,
  translate,  ///< Into English.
};

struct TranscribeOptions {
  /// A code or an English name, such as "de" or "de-AT". "auto" detects that of each part, and so
  /// does leaving it empty, unless the checkpoint names one.
  std::string language;
  std::optional<WhisperTask> task;  ///< By default the checkpoint's, which is usually transcribe.

  /// At temperature 0; 1 is greedy search. So is 0, but if there are several `temperatures`, a
  /// window of which the model is unsure is then searched again with five beams.
  int beam_size = 0;

  bool timestamps = true;  ///< Without them, each window is one segment.

  /// Prompts a window with the text before it.
  bool condition_on_previous_text = true;

  /// Tried in turn on each window, until a result passes the next two checks.
  std::vector<double> temperatures = {0, 0.2, 0.4, 0.6, 0.8, 1};
  double max_compression_ratio = 2.4;  ///< Text that compresses better than this is a loop.
  double min_logprob = -1;             ///< For the mean over the tokens.

  /// A window is silent if its no-speech probability is above this and it misses `min_logprob`.
  double no_speech_threshold = 0.6;
  std::uint64_t seed = 0;

  /// These run on the caller's thread, and progress at least every 0.1 s while the model works.
  /// An exception from one ends that call alone.
  std::function<void(const Segment&)> on_segment;
  Reporter reporter;

  bool word_timestamps = false;
  std::string initial_prompt;  ///< Stands for the previous text wherever there is none.
  std::string hotwords;        ///< Names and terms that every window is prompted with.

  /// The part to transcribe, in seconds. Times still count from the start of the audio.
  double start = 0;
  double end = std::numeric_limits<double>::infinity();

  /// Keeps silence from the model, and text that it makes up from the transcript. Empty to have it
  /// hear everything, and to keep what it says.
  std::optional<VoiceDetector> voice = VoiceDetector();

  /// Cuts the audio at pauses, and decodes the pieces side by side. By default, on a GPU.
  std::optional<bool> batched;
};

struct LiveOptions {
  double pause = 0.8;  ///< Seconds without speech that make the text before them final.

  /// Gets a guess at the speech that is not final yet, which replaces the guess before it.
  std::function<void(const Segment&)> on_partial;
  double partial_interval = 1;  ///< The least audio between two guesses, in seconds.
};

/// May be used from several threads.
class Transcriber {
 public:
  static constexpr int sample_rate = 16000;

  /// Audio that is transcribed as it arrives, for one thread at a time.
  class Stream {
   public:
    virtual ~Stream() = default;

    /// Returns when the results of these samples are delivered.
    virtual void push(std::span<const float> samples) = 0;
    virtual Transcript finish() = 0;
  };

  virtual ~Transcriber() = default;

  virtual Transcript transcribe(AudioReader& audio, const TranscribeOptions& options) const = 0;
  virtual std::unique_ptr<Stream> open_stream(TranscribeOptions options,
                                              LiveOptions live) const = 0;

  /// The codes of the languages that the model knows.
  virtual std::vector<std::string> languages() const = 0;
};

/// For any kind of model that has this task.
std::shared_ptr<Transcriber> open_transcriber(const Checkpoint& checkpoint, const Device& device,
                                              const ModelOptions& options = {});

}  // namespace warploom
