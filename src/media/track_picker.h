#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "media/mono_stream.h"

namespace warploom::media {

/// Opens the sound of a file where its speech is: the right track, and the centre channel if that
/// has the dialogue. It listens ahead only in files that leave a choice.
class TrackPicker {
 public:
  TrackPicker(ByteStream bytes, int rate, Reporter reporter, AudioOptions options);

  /// The likeliest sound that has not been opened yet. There is one at first.
  MonoStream open_next();
  bool has_next() const { return centred_ || !untried_.empty(); }

 private:
  std::unique_ptr<Decoder> open_track(int track, bool keep_channels, const Reporter& reporter);
  double seconds_of_speech(int track, std::optional<int> channel, double enough);
  void rank_tracks();
  std::string list_tracks() const;

  ByteStream bytes_;
  int rate_;
  Reporter reporter_;
  AudioOptions options_;
  std::unique_ptr<Decoder> first_;  ///< Of the track that was opened to list the others.
  std::vector<Track> tracks_;
  std::deque<int> untried_;
  std::optional<int> centred_;  ///< A track that is still to be tried as a plain mix.
};

}  // namespace warploom::media
