#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace warploom {

/// A word with its punctuation, and with the space before it in scripts that have spaces.
struct Word {
  std::string word;
  double start = 0;
  double end = 0;
  double probability = 0;
};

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
  std::int64_t seek = 0;    ///< Where the window that it was heard in starts, in 10 ms.
  std::vector<Word> words;  ///< If they were asked for. Joined, they are `text`.
  std::string language;     ///< The code of the language that was spoken.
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

constexpr bool is_subtitles(TranscriptFormat format) {
  return format == TranscriptFormat::srt || format == TranscriptFormat::vtt;
}

/// The size of a cue of SRT or WebVTT. Cues end at clauses and pauses, and last about 1 to 7 s.
/// Their times come from the segments' words or, without them, from their share of the text.
struct SubtitleLayout {
  int max_line_width = 0;  ///< In columns, of which a CJK character takes two; 0 stands for 42.
  int max_line_count = 0;  ///< 0 stands for 2.
};

/// The whole file, in strict UTF-8. No text can be mistaken for the format's own markup.
std::string format_transcript(const Transcript& transcript, TranscriptFormat format,
                              const SubtitleLayout& layout = {});

namespace media {
class CueCutter;
struct Cue;
}  // namespace media

/// Produces the same file in pieces, so that it can be shown while the audio is transcribed.
class TranscriptWriter {
 public:
  explicit TranscriptWriter(TranscriptFormat format, const SubtitleLayout& layout = {});
  TranscriptWriter(TranscriptWriter&&) noexcept;
  TranscriptWriter& operator=(TranscriptWriter&&) noexcept;
  ~TranscriptWriter();

  /// The next piece of the file. For JSON it is empty, as `finish` gives the whole object.
  /// Subtitles that the next segment may continue wait for it.
  std::string add(const Segment& segment);

  /// Says that no segment will start before `seconds`, and gives the subtitles that need not wait.
  std::string advance(double seconds);

  /// The last piece. Every segment of `transcript` must have been added.
  std::string finish(const Transcript& transcript);

 private:
  std::string take_header();
  std::string write(const std::vector<media::Cue>& cues);

  TranscriptFormat format_;
  std::unique_ptr<media::CueCutter> cutter_;  ///< Null for the other formats.
  bool started_ = false;
  std::size_t cues_ = 0;
};

}  // namespace warploom
