#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace warploom {

/// A stretch of speech. Times are seconds from the start of the audio.
struct Segment {
  double start = 0;
  double end = 0;
  std::string text;
  std::vector<std::int32_t> tokens;
  double avg_logprob = 0;
  double no_speech_prob = 0;
  double temperature = 0;
  double compression_ratio = 0;
};

struct Transcript {
  std::string text;
  std::string language;
  double duration = 0;
  std::vector<Segment> segments;
};

enum class TranscriptFormat : std::uint8_t { txt, srt, vtt, tsv, json };

/// The format's name, which is also its file extension.
std::string_view to_string(TranscriptFormat format);
TranscriptFormat parse_transcript_format(std::string_view name);

/// The whole file, in strict UTF-8. No text can be mistaken for the format's own markup.
std::string format_transcript(const Transcript& transcript, TranscriptFormat format);

/// Produces the same file in pieces, so that it can be shown while the audio is transcribed.
class TranscriptWriter {
 public:
  explicit TranscriptWriter(TranscriptFormat format) : format_(format) {}

  /// The next piece of the file. For JSON it is empty, as `finish` gives the whole object.
  std::string add(const Segment& segment);

  /// The last piece. Every segment of `transcript` must have been added.
  std::string finish(const Transcript& transcript);

 private:
  std::string take_header();

  TranscriptFormat format_;
  bool started_ = false;
  std::size_t cues_ = 0;
};

}  // namespace warploom
