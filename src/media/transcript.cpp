#include "warploom/transcript.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/utf8.h"
#include "media/subtitles.h"

namespace warploom {
namespace {

constexpr std::array<std::string_view, 5> format_names{"txt", "srt", "vtt", "tsv", "json"};

std::int64_t milliseconds(double seconds) {
  if (!(seconds >= 0 && seconds < 1e12)) reject("a transcript cannot hold the time {} s", seconds);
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

/// Spreadsheets and CSV readers take a quote at the start of a field to open a quoted field.
std::string escape_tsv(std::string text) {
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
                        {"seek", segment.seek}});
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
    : format_(format), layout_(layout) {
  if (layout.max_line_width < 0 || layout.max_line_count < 0) {
    reject("a subtitle's line width and count cannot be negative");
  }
  if (layout.max_line_count > 0 && layout.max_line_width == 0) {
    reject("a maximum line count needs a maximum line width");
  }
  if (layout.max_line_width > 0 && format != TranscriptFormat::srt &&
      format != TranscriptFormat::vtt) {
    reject("a maximum line width is for srt and vtt, not for {}", to_string(format));
  }
}

std::string TranscriptWriter::add_cues(const Segment& segment) {
  const bool srt = format_ == TranscriptFormat::srt;
  const char mark = srt ? ',' : '.';
  std::string piece;
  for (const media::Cue& cue : media::cut_cues(segment, layout_)) {
    if (srt) piece += fmt::format("{}\n", ++cues_);
    piece +=
        fmt::format("{} --> {}\n{}\n\n", clock_time(cue.start, mark), clock_time(cue.end, mark),
                    srt ? escape_srt(cue.text) : escape_vtt(cue.text));
  }
  return piece;
}

std::string TranscriptWriter::add(const Segment& segment) {
  std::string piece = take_header();
  const std::string text = media::one_line(segment.text);
  if (text.empty()) return piece;  // A cue without text is malformed.
  switch (format_) {
    case TranscriptFormat::txt: return text + "\n";
    case TranscriptFormat::srt:
    case TranscriptFormat::vtt: return piece + add_cues(segment);
    case TranscriptFormat::tsv:
      return fmt::format("{}{}\t{}\t{}\n", piece, milliseconds(segment.start),
                         milliseconds(segment.end), escape_tsv(text));
    case TranscriptFormat::json: break;
  }
  return piece;
}

std::string TranscriptWriter::finish(const Transcript& transcript) {
  return format_ == TranscriptFormat::json ? to_json(transcript) : take_header();
}

std::string TranscriptWriter::take_header() {
  if (std::exchange(started_, true)) return "";
  if (format_ == TranscriptFormat::vtt) return "WEBVTT\n\n";
  return format_ == TranscriptFormat::tsv ? "start\tend\ttext\n" : "";
}

}  // namespace warploom
