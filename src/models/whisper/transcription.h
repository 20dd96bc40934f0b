#pragma once

#include <list>
#include <optional>

#include "models/whisper/scheduler.h"
#include "models/whisper/tape.h"

namespace warploom::whisper {

struct Pace {
  bool batched = false;
  std::optional<double> pause;  ///< Seconds that end a window, if not the usual.
};

/// One recording, from samples to segments, on the caller's thread. It hands windows to the
/// scheduler, and puts what comes back in order.
class Transcription {
 public:
  /// The references must outlive it. `duration` is for progress.
  Transcription(const Frontend& frontend, Scheduler& scheduler, TranscribeOptions options,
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
  /// A window from when it is submitted until it is delivered.
  struct Piece {
    Window window;
    bool doubtful = false;  ///< The model has passed over it once.
    std::optional<Scheduler::Job> job;
    std::vector<Segment> segments;
  };
  using Pieces = std::list<Piece>;

  const Scheduler::Job& submit(Piece& piece, const TranscribeOptions& options);
  void submit_windows();
  template <typename Condition>
  void wait_until(bool for_room, const Condition& holds);
  void collect();
  void read(Pieces::iterator piece, const Reading& reading);
  void remember(const Piece& piece, const Reading& reading);
  void deliver(Segment segment);
  void report_progress() const;

  const Frontend& frontend_;
  TranscribeOptions options_, guess_options_;
  bool batched_;
  double duration_;
  Span range_;
  std::int64_t position_ = 0;
  Tape tape_;
  std::vector<TokenId> hotwords_, initial_prompt_, context_;
  Transcript transcript_;
  Pieces pieces_, guesses_;
  Scheduler::Client client_;  ///< Last, so that it cancels the jobs before they go.
};

/// `wide` says whether the device is one that batches by default.
Transcript transcribe(const Frontend& frontend, Scheduler& scheduler, AudioReader& audio,
                      const TranscribeOptions& options, bool wide);

}  // namespace warploom::whisper
