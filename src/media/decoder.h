#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>

#include "media/byte_stream.h"
#include "warploom/audio.h"

namespace warploom::media {

/// A frame is one sample of each channel.
struct AudioLayout {
  int rate = 0;
  int channels = 0;
  std::optional<std::int64_t> frames;  ///< If the file states it.
};

/// Audio as it is stored: at its own rate, with its channels interleaved.
class Decoder {
 public:
  virtual ~Decoder() = default;

  virtual AudioLayout layout() const = 0;

  /// Fills `samples`, which holds whole frames, and returns the frames; fewer only at the end.
  virtual std::size_t read(std::span<float> samples) = 0;
};

/// Chooses by the contents, so a file with the wrong extension still opens.
std::unique_ptr<Decoder> open_decoder(ByteStream stream, const Reporter& reporter);

/// Whether these first bytes are those of an audio or video file, beyond what chance would give.
bool has_signature(std::string_view head);

/// For what libsndfile reads: WAV, FLAC, Ogg Vorbis, Opus, AIFF and others.
std::unique_ptr<Decoder> open_sndfile(ByteStream stream, const Reporter& reporter);

std::unique_ptr<Decoder> open_pcm(ByteStream stream, const PcmFormat& format,
                                  const Reporter& reporter);

/// A container that only ffmpeg reads.
struct ForeignFormat {
  std::string_view name;
  std::string_view demuxer;  ///< As ffmpeg calls it.
};

std::unique_ptr<Decoder> open_ffmpeg(ByteStream stream, const ForeignFormat& format,
                                     const Reporter& reporter);

/// The first frame is at `offset`, after any tag.
std::unique_ptr<Decoder> open_mp3(ByteStream stream, std::int64_t offset, const Reporter& reporter);

}  // namespace warploom::media
