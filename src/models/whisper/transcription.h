#pragma once

#include <list>
#include <map>
#include <optional>

#include "generate/engine.h"
#include "models/whisper/tape.h"
#include "models/whisper/window_decoder.h"

namespace warploom::whisper {

/// In windows: the opening of a batched recording, which runs alone. Its text, which has the
/// recording's style and some of its terms, stands for the text before each later lane.
constexpr int opening_windows = 2;

/// The length of a later lane. Those that wait take memory.
constexpr int windows_per_lane = 4;

struct Pace {
  bool batched = false;
  std::optional<double> pause;  ///< Seconds that end a window, if not the usual.
};

/// One recording, from samples to segments, on the caller's thread. It hands windows to the
/// engine, and puts what comes back in order.
class Transcription {
 public:
  /// The references must outlive it. `duration` is for progress.
  Transcription(const Frontend& frontend, generate::Engine& engine, TranscribeOptions options,
                const Pace& pace, double duration = 0);

  /// Takes the next samples of the recording, those outside the options' range included. Unless it
  /// is batched, it returns when all the windows that they complete are delivered.
  void push(std::span<const float> samples);

  /// Whether the options' range lies behind.
  bool has_enough() const { return position_ >= range_.end; }

  /// A quick reading of the speech that is not in a window yet.
  std::optional<Segment> guess();

  Transcript finish();

 private:
  /// What the speech so far says about the next window.
  struct Precedent {
    std::vector<TokenId> text;
    std::string language;  ///< Of `text`.
    LanguageHistory history;
    bool was_sure = true;
  };

  /// Audio between two pauses, whose windows are heard in turn. Lanes run side by side; a recording
  /// that is not batched has only one.
  struct Lane {
    std::optional<Tape> tape;  ///< Empty for the recording's own.
    Precedent precedent;
    std::optional<Window> window;  ///< What `job` is for.
    std::optional<WindowDecoder> job;
    std::int64_t passed_over = 0;   ///< The model has already declined the audio up to here.
    std::vector<Segment> segments;  ///< Not delivered yet.
  };

  void submit(Lane& lane, const TranscribeOptions& options, bool may_change_language);
  void submit_next_window(Lane& lane);
  void submit_windows();
  bool is_idle() const;
  template <typename Condition>
  void wait_until(bool for_room, const Condition& holds);
  void collect();
  std::int64_t read(Lane& lane, const Reading& reading);
  void remember(Precedent& precedent, std::span<const Segment> segments,
                const Reading& reading) const;
  void deliver(Segment segment);
  void report_progress() const;

  const Frontend& frontend_;
  TranscribeOptions options_, guess_options_;
  std::string language_;  ///< Empty if it is to be detected.
  bool batched_;
  double duration_;
  Span range_;
  std::int64_t position_ = 0;
  Tape tape_;
  std::vector<TokenId> hotwords_, initial_prompt_;
  std::optional<Precedent> opening_;
  std::map<std::string, double> seconds_by_language_;
  Transcript transcript_;
  std::list<Lane> lanes_;
  Lane guess_;
  generate::Engine::Client client_;  ///< Last, so that it cancels the jobs before they go.
};

/// `wide` says whether the device is one that batches by default.
Transcript transcribe(const Frontend& frontend, generate::Engine& engine, AudioReader& audio,
                      const TranscribeOptions& options, bool wide);

}  // namespace warploom::whisper
