#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/array.h"
#include "warploom/reporter.h"

namespace warploom {

/// Samples without a header, little-endian, with their channels interleaved.
struct PcmFormat {
  enum class Encoding { s16, f32 };

  Encoding encoding = Encoding::s16;
  int rate = 16000;
  int channels = 1;
};

namespace media {
class VoiceModel;
class SpeechFinder;
}  // namespace media

/// Tells speech from silence and noise. Copies are cheap, and may be used from several threads.
class VoiceDetector {
 public:
  /// The built-in detector. It rejects silence and steady noise, and leaves music to Whisper.
  VoiceDetector() = default;

  /// "auto" (Silero VAD if it can be had), "silero", "builtin", or Silero's .onnx path or hub id.
  explicit VoiceDetector(const std::string& model, const Reporter& reporter = {});

 private:
  friend class media::SpeechFinder;

  std::shared_ptr<const media::VoiceModel> model_;
};

/// Which sound of a file to read. Tracks and channels count from 0.
struct AudioOptions {
  /// By default, the file's own choice, unless another has clearly more speech. A warning then says
  /// which it is.
  std::optional<int> track;

  /// In WAV's order: left, right, centre... By default, a mix that favours dialogue in the centre.
  std::optional<int> channel;

  /// Listens to the tracks and to the centre, where there is a choice. Empty for `VoiceDetector()`.
  std::optional<VoiceDetector> voice;
};

/// Audio as a stream of mono samples at one rate. Its memory does not grow with the length.
class AudioReader {
 public:
  /// Opens a WAV, FLAC, MP3, Ogg Vorbis or Opus file of any rate and channel count, to be read at
  /// `rate` samples a second. M4A, video and all other formats need the ffmpeg program. The path
  /// may be a pipe, and "-" is standard input.
  AudioReader(const std::filesystem::path& path, int rate, Reporter reporter = {},
              const AudioOptions& options = {});

  /// The same, for a file's contents, which are copied. Messages call it `name`.
  static AudioReader from_bytes(std::string_view bytes, std::string name, int rate,
                                Reporter reporter = {}, const AudioOptions& options = {});

  /// Opens a file or a pipe of raw samples. A read waits for at most 0.1 s more than it returns.
  static AudioReader from_pcm(const std::filesystem::path& path, const PcmFormat& format, int rate,
                              Reporter reporter = {}, const AudioOptions& options = {});

  /// Reads mono `samples`, recorded at `source_rate`, at `rate`.
  AudioReader(std::vector<float> samples, int source_rate, int rate);

  AudioReader(AudioReader&&) noexcept;
  AudioReader& operator=(AudioReader&&) noexcept;
  ~AudioReader();

  int rate() const;

  /// In seconds, if the file states it. It is meant for progress: only reading gives the true
  /// length.
  std::optional<double> duration() const;

  /// Fills `samples` and returns how many it wrote, which is fewer only at the end.
  /// Throws on data that cannot be decoded and on samples that are not finite. A file that was cut
  /// short gives what it holds, with a warning.
  std::size_t read(std::span<float> samples);

  /// Everything that is left.
  std::vector<float> read_all();

  /// Starts again with the next likeliest track, or mix of its channels, for a caller that found
  /// nothing in this one. Returns false if the file and the options leave no other.
  bool next_track();

 private:
  struct Stream;
  explicit AudioReader(std::unique_ptr<Stream> stream);

  std::unique_ptr<Stream> stream_;
};

struct LogMelOptions {
  int bins = 80;
  int rate = 16000;
  int fft_size = 400;
  int hop = 160;
};

/// Whisper's input features: the log of a power spectrogram through Slaney mel filters, held to
/// 80 dB below its peak and scaled to about [-1, 1]. May be used from several threads.
class LogMel {
 public:
  explicit LogMel(const LogMelOptions& options = {});

  const LogMelOptions& options() const;

  /// The features of one window, f32[bins, frames]. The window is `frames * hop` samples long:
  /// `samples`, which may not be longer, and then zeros.
  Array operator()(std::span<const float> samples, std::int64_t frames) const;

 private:
  struct Tables;
  std::shared_ptr<const Tables> tables_;
};

}  // namespace warploom
