#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "media/byte_stream.h"
#include "warploom/audio.h"

namespace warploom::media {

/// A frame is one sample of each channel. Channels are in WAV's order: left, right, centre...
struct AudioLayout {
  int rate = 0;
  int channels = 0;
  std::optional<std::int64_t> frames;  ///< If the file states it exactly.
  bool has_centre = false;             ///< Whether `centre_channel` is the front centre.
};

constexpr int centre_channel = 2;

/// For a file that does not say where its channels are.
constexpr bool implies_centre(int channels) {
  return channels == 3 || (channels > 4 && channels <= 8);
}

/// A sound track of a container that may have several.
struct Track {
  std::string description;
  int channels = 0;
  bool is_default = false;
};

/// Audio as it is stored: at its own rate, with its channels interleaved.
class Decoder {
 public:
  virtual ~Decoder() = default;

  virtual AudioLayout layout() const = 0;

  /// Fills `samples`, which holds whole frames, and returns the frames; fewer only at the end.
  virtual std::size_t read(std::span<float> samples) = 0;

  /// At the end, moves on to the next of several recordings that were joined, as by `cat`. That
  /// may have another layout.
  virtual bool next_part() { return false; }

  /// At the end, the bytes after this recording, if they are another.
  virtual std::optional<ByteStream> remainder() { return std::nullopt; }

  /// Empty for a format that has only one.
  virtual std::vector<Track> tracks() const { return {}; }

  /// In seconds. It may be an estimate.
  virtual std::optional<double> duration() const {
    const AudioLayout stated = layout();
    if (!stated.frames) return std::nullopt;
    return static_cast<double>(*stated.frames) / stated.rate;
  }
};

struct DecodeOptions {
  int track = 0;
  bool keep_channels = false;  ///< Gives exactly the stored channels, so that one can be picked.
  Reporter reporter;
};

/// Chooses by the contents, so a file with the wrong extension still opens. If the decoder has
/// several tracks, `stream` has been made seekable and can be opened again.
std::unique_ptr<Decoder> open_decoder(ByteStream& stream, const DecodeOptions& options);

/// Whether these first bytes are those of an audio or video file, beyond what chance would give.
bool has_signature(std::string_view head);

/// Whether sound follows any tags at its start.
bool starts_recording(ByteStream& stream);

/// Where a file of another format starts, if one follows an MP3 frame that ends at `offset`, and
/// any closing tags. It only peeks.
std::optional<std::int64_t> find_file_after_mp3(ByteStream& stream, std::int64_t offset);

struct WavData;

/// For uncompressed WAV, which may be a pipe.
std::unique_ptr<Decoder> open_wav(ByteStream stream, const WavData& data);

/// For what libsndfile reads: FLAC, Ogg Vorbis, Opus, AIFF and others. Null for anything else.
std::unique_ptr<Decoder> open_sndfile(ByteStream stream);

std::unique_ptr<Decoder> open_pcm(ByteStream stream, const PcmFormat& format,
                                  const Reporter& reporter);

/// Throws ErrorKind::unsupported if the program is missing.
std::unique_ptr<Decoder> open_ffmpeg(ByteStream stream, const DecodeOptions& options);

/// The first frame is at `offset`, after any tag.
std::unique_ptr<Decoder> open_mp3(ByteStream stream, std::int64_t offset, const Reporter& reporter);

}  // namespace warploom::media
