#include "warploom/transcript.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/utf8.h"
#include "media/script.h"
#include "media/subtitles.h"

namespace warploom {
namespace {

constexpr std::array<std::string_view, 5> format_names{"txt", "srt", "vtt", "tsv", "json"};

void check_time(double seconds) {
  if (!(seconds >= 0 && seconds < 1e12)) reject("a transcript cannot hold the time {} s", seconds);
}

std::int64_t milliseconds(double seconds) {
  check_time(seconds);
  return std::llround(seconds * 1000);
}

std::string clock_time(double seconds, char decimal_mark) {
  const std::int64_t ms = milliseconds(seconds);
  return fmt::format("{:02}:{:02}:{:02}{}{:03}", ms / 3'600'000, ms / 60'000 % 60, ms / 1000 % 60,
                     decimal_mark, ms % 1000);
}

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != text.npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::string escape_vtt(std::string text) {
  text = replace_all(std::move(text), "&", "&amp;");
  text = replace_all(std::move(text), "<", "&lt;");
  return replace_all(std::move(text), ">", "&gt;");
}

/// SRT has no escapes, so an invisible word joiner breaks up what players would take for markup.
std::string escape_srt(std::string text) {
  text = replace_all(std::move(text), "-->", "--\u2060>");
  text = replace_all(std::move(text), "{", "{\u2060");
  for (const char letter : {'N', 'n', 'h'}) {
    text = replace_all(std::move(text), fmt::format("\\{}", letter),
                       fmt::format("\\\u2060{}", letter));
  }
  if (text.find('>') == text.npos) return text;
  return replace_all(std::move(text), "<", "<\u2060");
}

/// Spreadsheets take some signs at the start of a field for a formula, and like CSV readers, a
/// quote to open a quoted field.
std::string escape_tsv(std::string text) {
  for (const char* sign : {"=", "+", "-", "@", "＝", "＋", "－", "＠"}) {
    if (text.starts_with(sign)) return '\'' + text;
  }
  if (!text.starts_with('"')) return text;
  return '"' + replace_all(std::move(text), "\"", "\"\"") + '"';
}

std::string to_json(const Transcript& transcript) {
  using nlohmann::ordered_json;
  const auto rounded = [](double seconds) {
    return static_cast<double>(milliseconds(seconds)) / 1000;
  };
  ordered_json segments = ordered_json::array();
  for (const Segment& segment : transcript.segments) {
    segments.push_back({{"start", rounded(segment.start)},
                        {"end", rounded(segment.end)},
                        {"text", repair_utf8(segment.text)},
                        {"tokens", segment.tokens},
                        {"avg_logprob", segment.avg_logprob},
                        {"no_speech_prob", segment.no_speech_prob},
                        {"temperature", segment.temperature},
                        {"compression_ratio", segment.compression_ratio},
                        {"seek", segment.seek},
                        {"language", repair_utf8(segment.language)}});
    for (const Word& word : segment.words) {
      segments.back()["words"].push_back({{"word", repair_utf8(word.word)},
                                          {"start", rounded(word.start)},
                                          {"end", rounded(word.end)},
                                          {"probability", word.probability}});
    }
  }
  const ordered_json whole{{"text", repair_utf8(transcript.text)},
                           {"language", repair_utf8(transcript.language)},
                           {"duration", rounded(transcript.duration)},
                           {"segments", std::move(segments)}};
  return whole.dump() + "\n";
}

}  // namespace

std::string_view to_string(TranscriptFormat format) {
  return format_names.at(static_cast<std::size_t>(format));
}

TranscriptFormat parse_transcript_format(std::string_view name) {
  const auto* found = std::ranges::find(format_names, name);
  if (found == format_names.end()) {
    reject("\"{}\" is not a transcript format; choose txt, srt, vtt, tsv or json", name);
  }
  return static_cast<TranscriptFormat>(found - format_names.begin());
}

std::string format_transcript(const Transcript& transcript, TranscriptFormat format,
                              const SubtitleLayout& layout) {
  TranscriptWriter writer(format, layout);
  std::string file;
  for (const Segment& segment : transcript.segments) file += writer.add(segment);
  return file + writer.finish(transcript);
}

TranscriptWriter::TranscriptWriter(TranscriptFormat format, const SubtitleLayout& layout)
    : format_(format) {
  if (layout.max_line_width < 0 || layout.max_line_count < 0) {
    reject("a subtitle's line width and count cannot be negative");
  }
  if (is_subtitles(format)) {
    cutter_ = std::make_unique<media::CueCutter>(layout);
  } else if (layout.max_line_width > 0 || layout.max_line_count > 0) {
    reject("a maximum line width or count is for srt and vtt, not for {}", to_string(format));
  }
}

TranscriptWriter::TranscriptWriter(TranscriptWriter&&) noexcept = default;
TranscriptWriter& TranscriptWriter::operator=(TranscriptWriter&&) noexcept = default;
TranscriptWriter::~TranscriptWriter() = default;

std::string TranscriptWriter::write(const std::vector<media::Cue>& cues) {
  const bool srt = format_ == TranscriptFormat::srt;
  const char mark = srt ? ',' : '.';
  std::string piece = take_header();
  for (const media::Cue& cue : cues) {
    if (srt) piece += fmt::format("{}\n", ++cues_);
    piece +=
        fmt::format("{} --> {}\n{}\n\n", clock_time(cue.start, mark), clock_time(cue.end, mark),
                    srt ? escape_srt(cue.text) : escape_vtt(cue.text));
  }
  return piece;
}

std::string TranscriptWriter::add(const Segment& segment) {
  const std::string text = media::one_line(segment.text);
  if (text.empty() || format_ == TranscriptFormat::json) return take_header();
  if (format_ == TranscriptFormat::txt) return text + "\n";
  if (format_ == TranscriptFormat::tsv) {
    return fmt::format("{}{}\t{}\t{}\n", take_header(), milliseconds(segment.start),
                       milliseconds(segment.end), escape_tsv(text));
  }
  for (const double time : {segment.start, segment.end}) check_time(time);
  for (const Word& word : segment.words) {
    for (const double time : {word.start, word.end}) check_time(time);
  }
  return write(cutter_->add(segment));
}

std::string TranscriptWriter::advance(double seconds) {
  if (!cutter_) return "";
  const std::vector<media::Cue> cues = cutter_->advance(seconds);
  return cues.empty() ? "" : write(cues);
}

std::string TranscriptWriter::finish(const Transcript& transcript) {
  if (cutter_) return write(cutter_->finish(transcript.duration));
  return format_ == TranscriptFormat::json ? to_json(transcript) : take_header();
}

std::string TranscriptWriter::take_header() {
  if (std::exchange(started_, true)) return "";
  if (format_ == TranscriptFormat::vtt) return "WEBVTT\n\n";
  return format_ == TranscriptFormat::tsv ? "start\tend\ttext\n" : "";
}

}  // namespace warploom
