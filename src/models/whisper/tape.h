#pragma once

#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "models/whisper/window.h"

namespace warploom::whisper {

struct TapeOptions {
  std::int64_t window = 0;      ///< The most samples in one.
  std::int64_t long_pause = 0;  ///< Ends a window.
  /// A pause so long is cut out, but for its margins.
  std::int64_t spliced_pause = std::numeric_limits<std::int64_t>::max();
  bool whole_windows = false;  ///< Cuts a full window back to its best late pause.
};

/// The audio that is not dealt with yet. It drops silence, and cuts the rest into windows.
/// Positions on the tape count only the samples that are left between splices.
class Tape {
 public:
  /// `origin` is the position of the first sample.
  Tape(const std::optional<VoiceDetector>& voice, std::int64_t origin, const TapeOptions& options);

  void append(std::span<const float> samples);
  void close();

  /// Where its first sample is in the recording.
  std::int64_t position() const { return in_recording(begin_); }

  /// Nothing if more audio is needed to tell, or if none is left. It stays until it is consumed.
  std::optional<Window> next();

  /// The speech that is not in a window yet, for a guess. Call `next` first.
  std::optional<Window> unfinished() const;

  void consume(std::int64_t samples) { consume_to(begin_ + samples); }

  /// Takes out up to so many windows' worth, as far as a pause, as a tape that is closed.
  std::optional<Tape> split_off(int windows);

 private:
  std::int64_t end() const { return begin_ + std::ssize(samples_) - consumed_; }
  std::int64_t in_recording(std::int64_t position) const;
  std::int64_t on_tape(std::int64_t position) const;
  void consume_to(std::int64_t position);
  void update_spans();
  void splice_pauses();
  std::int64_t end_of_pause(std::size_t index) const;
  std::int64_t settled() const;
  void skip_silence();
  std::optional<std::int64_t> last_splice(std::int64_t from, std::int64_t to) const;
  std::int64_t late_pause(std::int64_t length) const;
  Window cut(std::int64_t end, bool whole) const;

  TapeOptions options_;
  std::int64_t margin_;  ///< Kept around speech, whose edges a detector misses.
  std::int64_t slack_;   ///< Less silence than this at an end of a window is not worth cutting.
  std::optional<media::SpeechFinder> sound_finder_, voice_finder_;
  std::vector<Span> sound_;
  std::optional<std::vector<Span>> voice_;
  std::vector<float> samples_;
  std::int64_t consumed_ = 0;  ///< Of `samples_`.
  std::int64_t begin_;
  std::vector<Splice> splices_;  ///< After `begin_`.
  std::int64_t removed_ = 0;     ///< By the splices before those.
  bool closed_ = false;
};

}  // namespace warploom::whisper
