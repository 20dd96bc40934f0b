#include "media/subtitles.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "base/parse.h"
#include "media/script.h"

namespace warploom::media {
namespace {

/// Seconds without speech, for which the screen is cleared.
constexpr double long_pause = 1;

/// Words may be aligned to a single instant, and a player would skip such a cue.
constexpr double shortest_cue = 0.1;

/// Text that is never broken across lines.
struct Piece {
  std::u32string text;
  double start = 0;
  double end = 0;
};

std::u32string printable(std::string_view bytes) {
  std::u32string text = to_characters(bytes);
  const auto is_control = [](char32_t c) {
    return c < ' ' || c == 0x7F || c == 0x85 || c == 0x2028 || c == 0x2029;
  };
  std::ranges::replace_if(text, is_control, U' ');
  return text;
}

std::u32string_view unindented(std::u32string_view text) {
  return text.substr(std::min(text.find_first_not_of(' '), text.size()));
}

std::int64_t columns_in(std::u32string_view text) {
  std::int64_t columns = 0;
  for (const char32_t character : text) columns += columns_of(character);
  return columns;
}

/// Splits into words, and those that are wider than a line into parts. Each gets its share of time.
void add_pieces(const Word& whole, std::int64_t width, std::vector<Piece>& pieces) {
  const std::u32string text = printable(whole.word);
  const auto time_at = [&](std::size_t index) {
    const double share = static_cast<double>(index) / static_cast<double>(text.size());
    return index == text.size() ? whole.end : whole.start + (whole.end - whole.start) * share;
  };
  std::int64_t columns = 0;
  for (std::size_t begin = 0, end = 1; end <= text.size(); ++end) {
    if (text[end - 1] != ' ') columns += columns_of(text[end - 1]);
    if (end < text.size() && !starts_word(text[end - 1], text[end]) &&
        (columns == 0 || columns + columns_of(text[end]) <= width)) {
      continue;
    }
    pieces.push_back({text.substr(begin, end - begin), time_at(begin), time_at(end)});
    begin = end;
    columns = 0;
  }
}

std::vector<Piece> pieces_of(const Segment& segment, std::int64_t width) {
  std::vector<Piece> pieces;
  for (const Word& word : segment.words) add_pieces(word, width, pieces);
  if (pieces.empty())
    add_pieces({one_line(segment.text), segment.start, segment.end}, width, pieces);
  return pieces;
}

/// Takes the time from before each cue, or from after it at the start of the segment.
void lengthen_short_cues(const Segment& segment, std::vector<Cue>& cues) {
  if (cues.empty()) return;
  const double share = (segment.end - segment.start) / static_cast<double>(cues.size());
  const double shortest = std::min(shortest_cue, share);
  double earliest = std::min(segment.start, cues.front().start), latest = cues.back().end;
  for (Cue& cue : std::views::reverse(cues)) {
    cue.end = std::min(cue.end, latest);
    latest = cue.start = std::min(cue.start, cue.end - shortest);
  }
  for (Cue& cue : cues) {
    if (cue.start >= earliest) break;
    cue.start = earliest;
    earliest = cue.end = std::max(cue.end, cue.start + shortest);
  }
}

}  // namespace

std::string one_line(std::string_view bytes) {
  return std::string(trim(to_utf8(printable(bytes))));
}

std::vector<Cue> cut_cues(const Segment& segment, const SubtitleLayout& layout) {
  const std::int64_t width =
      layout.max_line_width > 0 ? layout.max_line_width : std::numeric_limits<int>::max();
  std::vector<Cue> cues;
  std::int64_t columns = 0;
  int lines = 0;
  for (const Piece& piece : pieces_of(segment, width)) {
    std::u32string_view text = piece.text;
    if (unindented(text).empty()) continue;
    const bool line_is_full = columns + columns_in(text) > width;
    if (cues.empty() || piece.start - cues.back().end >= long_pause ||
        (line_is_full && lines == layout.max_line_count)) {
      cues.push_back({.start = piece.start});
      lines = 0;
    }
    Cue& cue = cues.back();
    if (lines == 0 || line_is_full) {
      if (lines++ > 0) cue.text += '\n';
      text = unindented(text);
      columns = 0;
    }
    cue.text += to_utf8(text);
    cue.end = piece.end;
    columns += columns_in(text);
  }
  lengthen_short_cues(segment, cues);
  return cues;
}

}  // namespace warploom::media
