#pragma once

// What libsndfile does not tell about a file, and without which audio would be lost unreported.

#include <cstdint>
#include <optional>

#include "media/byte_stream.h"
#include "warploom/reporter.h"

namespace warploom::media {

/// Of the chunks or tags before the sound. Real files have a few; millions would take seconds.
constexpr int most_headers = 4096;

struct WavData {
  std::int64_t offset = 0;
  /// Absent where the header holds a placeholder, as it must when it is written to a pipe.
  std::optional<std::int64_t> bytes;
  int frame_bytes = 0;  ///< Zero for a compressed encoding.
  bool is_mp3 = false;
};

/// Nothing unless the stream is a WAV file with a data chunk.
std::optional<WavData> find_wav_data(ByteStream& stream);

/// Warns if a seekable Ogg file is cut short, or chains further streams after its first.
void check_ogg_ending(ByteStream& stream, const Reporter& reporter);

}  // namespace warploom::media
