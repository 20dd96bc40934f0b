#include "media/subtitles.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "media/cue_breaks.h"
#include "media/phrasing.h"
#include "media/script.h"

namespace warploom::media {
namespace {

constexpr int usual_width = 42, usual_lines = 2;
constexpr double never = std::numeric_limits<double>::infinity();

/// Columns a second.
constexpr double reading_speed = 17;

/// In seconds: how far a cue may stray from its speech, to give more time for reading.
constexpr double leeway = 0.5;

/// Words may be aligned to a single instant, and a player would skip such a cue.
constexpr double instant = 0.1;

/// Single characters, each with its share of its word's time. Runs of spaces become one.
std::vector<TimedText> characters_of(const Segment& segment) {
  std::vector<TimedText> characters;
  const auto add = [&](const Word& word, bool is_estimated) {
    const std::u32string text = printable(word.word);
    const std::int64_t columns = columns_in(text) - std::ranges::count(text, U' ');
    const double pace = std::max(word.end - word.start, 0.0) /
                        static_cast<double>(std::max<std::int64_t>(columns, 1));
    double time = word.start;
    for (const char32_t character : text) {
      const double start = time;
      if (character != ' ') time += pace * columns_of(character);
      if (character == ' ' && (characters.empty() || characters.back().text == U" ")) continue;
      characters.push_back({{character}, start, time, is_estimated});
    }
  };
  for (const Word& word : segment.words) add(word, false);
  if (characters.empty()) add({one_line(segment.text), segment.start, segment.end}, true);
  if (!characters.empty() && characters.back().text == U" ") characters.pop_back();
  return characters;
}

std::string text_of(std::span<const TimedText> words, const std::vector<std::size_t>& breaks) {
  std::u32string text;
  for (std::size_t line = 0; line + 1 < breaks.size(); ++line) {
    if (line > 0) text += '\n';
    for (std::size_t i = breaks[line]; i < breaks[line + 1]; ++i) {
      text.append(words[i].text, i == breaks[line] && words[i].text.starts_with(' ') ? 1 : 0);
    }
  }
  return to_utf8(text);
}

bool ends_sentence(const TimedText& word) {
  return boundary_between(word.text, U"") == Boundary::sentence;
}

/// Gives a cue the time that it takes to read, from the silence around it if there is any.
void fit_time(Cue& cue, double earliest, double next_start, bool next_can_wait) {
  const double to_read = static_cast<double>(columns_in(to_characters(cue.text))) / reading_speed;
  const double spoken_start = cue.start;
  cue.start = std::max(cue.start, earliest);
  const double wanted = std::max(
      {cue.end, cue.start + shortest_cue, std::min(cue.start + to_read, cue.end + leeway)});
  cue.end = std::min({wanted, next_start, cue.start + longest_cue});
  if (cue.end - cue.start >= shortest_cue) return;
  cue.start = std::max({earliest, spoken_start - leeway, cue.end - shortest_cue});
  const double latest = next_start + (next_can_wait ? leeway : 0);
  cue.end = std::max(std::min(cue.start + shortest_cue, latest), cue.start + instant);
}

}  // namespace

CueCutter::CueCutter(const SubtitleLayout& layout)
    : width_(layout.max_line_width > 0 ? layout.max_line_width : usual_width),
      lines_(layout.max_line_count > 0 ? layout.max_line_count : usual_lines) {}

std::vector<Cue> CueCutter::add(const Segment& segment) {
  append(segment);
  return take(true, never);
}

std::vector<Cue> CueCutter::advance(double seconds) {
  if (waiting_.empty() || seconds < waiting_.back().end + long_pause) return {};
  return take(false, never);
}

std::vector<Cue> CueCutter::finish(double duration) {
  if (waiting_.empty()) return {};
  return take(false, duration > 0 ? std::max(duration, waiting_.back().end) : never);
}

/// Joins the characters into words, and splits those that are wider than a line.
void CueCutter::append(const Segment& segment) {
  std::vector<TimedText> characters = characters_of(segment);
  if (characters.empty()) return;
  if (!waiting_.empty() && (segment.text.starts_with(' ') ||
                            !starts_word(waiting_.back().text.back(), characters[0].text[0]))) {
    characters.insert(characters.begin(), TimedText{U" "});
  }
  const std::size_t before = waiting_.size();
  std::int64_t columns = 0;
  for (const TimedText& each : characters) {
    const char32_t character = each.text[0];
    if (waiting_.size() == before || starts_word(waiting_.back().text.back(), character) ||
        (columns > 0 && columns_of(character) > 0 && columns + columns_of(character) > width_)) {
      waiting_.emplace_back();
      columns = 0;
    }
    TimedText& word = waiting_.back();
    if (word.text.empty() || word.text == U" ") word.start = each.start;
    word.text += character;
    word.end = each.end;
    word.is_estimated = each.is_estimated;
    if (word.text != U" ") columns += columns_of(character);
  }
  waiting_.back().ends_segment = true;
  // Segments and words may overlap.
  for (std::size_t i = std::max<std::size_t>(before, 1); i < waiting_.size(); ++i) {
    waiting_[i].start = std::max(waiting_[i].start, waiting_[i - 1].start);
    waiting_[i].end = std::max(waiting_[i].end, waiting_[i].start);
  }
}

std::vector<Cue> CueCutter::take(bool may_wait, double limit) {
  if (waiting_.empty()) return {};
  std::vector<std::vector<std::size_t>> breaks = break_into_cues(waiting_, width_, lines_);
  const auto cue_of = [&](const std::vector<std::size_t>& lines) {
    return Cue{waiting_[lines.front()].start, waiting_[lines.back() - 1].end,
               text_of(waiting_, lines)};
  };
  if (const Cue last = cue_of(breaks.back());
      may_wait && (!ends_sentence(waiting_.back()) || last.end - last.start < shortest_cue)) {
    breaks.pop_back();
    // The break before it was chosen as if the text ended there.
    if (!breaks.empty() && !ends_sentence(waiting_[breaks.back().back() - 1])) breaks.pop_back();
  } else if (may_wait) {
    limit = last.end;  // The next segment may start at once.
  }

  std::vector<Cue> cues;
  for (const std::vector<std::size_t>& lines : breaks) {
    const bool is_last = lines.back() == waiting_.size();
    Cue& cue = cues.emplace_back(cue_of(lines));
    fit_time(cue, shown_until_, is_last ? limit : waiting_[lines.back()].start, !is_last);
    shown_until_ = cue.end;
  }
  const std::size_t taken = breaks.empty() ? 0 : breaks.back().back();
  waiting_.erase(waiting_.begin(), waiting_.begin() + static_cast<std::ptrdiff_t>(taken));
  return cues;
}

}  // namespace warploom::media
