#pragma once

#include <deque>
#include <list>
#include <optional>

#include "models/whisper/scheduler.h"
#include "models/whisper/tape.h"

namespace warploom::whisper {

/// The first windows of a batched recording run alone. Their text, which has its style and some of
/// its terms, stands for the text before each later lane, which is not known yet.
constexpr int opening_windows = 2;

/// How many of the later windows are heard in turn. Those that wait take memory.
constexpr int windows_per_lane = 4;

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
  struct Piece {
    Window window;
    bool doubtful = false;  ///< The model has passed over it once.
  };

  /// Consecutive windows, each prompted with the text of those before it. Lanes run side by side; a
  /// recording that is not batched has only one.
  struct Lane {
    std::int64_t room = 0;     ///< For more windows of the tape.
    std::deque<Piece> pieces;  ///< Not read yet. `job` is for the first.
    std::optional<Scheduler::Job> job;
    std::vector<TokenId> context;
    std::vector<Segment> segments;  ///< Not delivered yet.
  };

  void submit(Lane& lane, const TranscribeOptions& options);
  void submit_windows();
  Lane& lane_with_room();
  bool is_idle() const;
  template <typename Condition>
  void wait_until(bool for_room, const Condition& holds);
  void collect();
  void read(Lane& lane, const Piece& piece, const Reading& reading);
  void remember(Lane& lane, std::span<const Segment> segments, const Reading& reading) const;
  void deliver(Segment segment);
  void report_progress() const;

  const Frontend& frontend_;
  TranscribeOptions options_, guess_options_;
  bool batched_;
  double duration_;
  Span range_;
  std::int64_t position_ = 0;
  Tape tape_;
  std::vector<TokenId> hotwords_, initial_prompt_;
  std::optional<std::vector<TokenId>> opening_text_;
  Transcript transcript_;
  std::list<Lane> lanes_;
  Lane guess_;
  Scheduler::Client client_;  ///< Last, so that it cancels the jobs before they go.
};

/// `wide` says whether the device is one that batches by default.
Transcript transcribe(const Frontend& frontend, Scheduler& scheduler, AudioReader& audio,
                      const TranscribeOptions& options, bool wide);

}  // namespace warploom::whisper
