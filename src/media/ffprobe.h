#pragma once

// What ffprobe finds in a container.

#include <optional>
#include <string>
#include <vector>

#include "media/decoder.h"

namespace warploom::media {

struct ProbedTrack : Track {
  int stream = 0;  ///< Its index among the streams of all kinds.
  int rate = 0;
  std::string channel_layout;       ///< Such as "5.1(side)"; empty if the file does not say.
  std::optional<int> video_stream;  ///< The picture that it goes with.
};

struct ProbedFile {
  std::string demuxer;
  std::optional<double> duration;
  std::vector<ProbedTrack> tracks;  ///< At least one.
};

/// Throws unless it is a container that holds its own sound.
ProbedFile probe(ByteStream& stream);

}  // namespace warploom::media
