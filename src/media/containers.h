#pragma once

// What libsndfile does not tell about a file, and without which audio would be lost unreported.

#include <cstdint>
#include <deque>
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
  bool is_bitstream = false;  ///< The samples are in truth DTS or AC-3.
  std::int64_t file_end = 0;  ///< By the header.
};

/// Nothing unless the stream is a WAV file with a data chunk.
std::optional<WavData> find_wav_data(ByteStream& stream);

// The rest need a stream that can seek.

/// The links of a chained Ogg file, or files that were joined; otherwise the whole stream.
/// The last part may hold more. `start` is where any tags end.
std::deque<ByteStream> split_recordings(ByteStream& stream, std::int64_t start);

/// Whether it is an Ogg file with several streams side by side, such as sound and video.
bool is_multiplexed_ogg(ByteStream& stream);

/// Whether it is an Ogg file whose channels are in Vorbis's order: left, centre, right...
bool has_vorbis_order(ByteStream& stream);

/// Warns if an Ogg file is cut short.
void check_ogg_ending(ByteStream& stream, const Reporter& reporter);

}  // namespace warploom::media
