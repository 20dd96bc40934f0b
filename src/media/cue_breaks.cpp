// As in Knuth and Plass's breaking of paragraphs: each flaw has a cost, and the sum is minimised.

#include "media/cue_breaks.h"

#include <algorithm>
#include <array>
#include <limits>

#include "media/phrasing.h"
#include "media/script.h"

namespace warploom::media {
namespace {

constexpr double impossible = std::numeric_limits<double>::infinity();

/// Of ending a cue at each kind of Boundary. Ending a line there costs half as much.
constexpr std::array<double, 8> boundary_costs{0, 2, 6, 8, 11, 13, 20, 60};

/// So that text which fits in one cue stays there, unless it is several sentences.
constexpr double cue_cost = 3, inner_sentence_cost = 4, inner_pause_cost = 2;
constexpr double flash_cost = 30;      ///< Of a cue that is gone before it can be read.
constexpr double fragment_cost = 6;    ///< Of a few letters that are cut from their sentence.
constexpr double imbalance_cost = 40;  ///< Of two lines, times the square of their disparity.

/// In seconds: the pauses that a listener hears as the end of a clause, and of a phrase.
constexpr double clause_pause = 0.4, phrase_pause = 0.2;

/// Bounds the work where a layout is very large.
constexpr std::size_t most_words = 200;

struct Wrapping {
  std::vector<std::size_t> breaks;
  double cost = 0;
};

/// Index `i` stands for the place before word `i`.
class Breaker {
 public:
  Breaker(std::span<const TimedText> words, int width, int lines)
      : words_(words), width_(width), lines_(lines), offsets_{0}, costs_{0}, ends_sentence_{true} {
    for (std::size_t i = 1; i <= words.size(); ++i) {
      offsets_.push_back(offsets_.back() + columns_in(words[i - 1].text));
      const bool is_last = i == words.size();
      const Boundary boundary = boundary_between(words[i - 1].text, is_last ? U"" : words[i].text);
      ends_sentence_.push_back(boundary == Boundary::sentence);
      costs_.push_back(is_last ? 0 : cost_of(boundary, i));
    }
  }

  std::vector<std::vector<std::size_t>> run() const {
    std::vector<double> totals(words_.size() + 1, impossible);
    std::vector<std::vector<std::size_t>> last_cues(totals.size());
    totals[0] = 0;
    for (std::size_t begin = 0; begin < words_.size(); ++begin) {
      for (std::size_t end = begin + 1; end <= words_.size() && may_span(begin, end); ++end) {
        Wrapping wrapping = wrap(begin, end);
        if (wrapping.cost == impossible) break;
        const double total = totals[begin] + wrapping.cost + cost_of_cue(begin, end);
        if (total >= totals[end]) continue;
        totals[end] = total;
        last_cues[end] = std::move(wrapping.breaks);
      }
    }
    std::vector<std::vector<std::size_t>> cues;
    for (std::size_t end = words_.size(); end > 0; end = cues.back().front()) {
      cues.push_back(last_cues[end]);
    }
    std::ranges::reverse(cues);
    return cues;
  }

 private:
  double pause_at(std::size_t i) const { return words_[i].start - words_[i - 1].end; }

  std::int64_t columns(std::size_t begin, std::size_t end) const {
    return offsets_[end] - offsets_[begin] - (words_[begin].text.starts_with(' ') ? 1 : 0);
  }

  bool fits(std::size_t begin, std::size_t end) const {
    return end == begin + 1 || columns(begin, end) <= width_;
  }

  double cost_of(Boundary boundary, std::size_t i) const {
    const auto cost = [](Boundary kind) { return boundary_costs[static_cast<std::size_t>(kind)]; };
    if (boundary == Boundary::inside) return cost(boundary);
    const double pause = pause_at(i);
    // A speaker may hesitate anywhere, so a pause only lessens the cost of a bad place.
    const double share = pause >= clause_pause                                 ? 0.3
                         : pause >= phrase_pause || words_[i - 1].ends_segment ? 0.55
                                                                               : 1;
    return share * cost(boundary);
  }

  /// Whether one cue may hold these words, given that it may hold all but the last.
  bool may_span(std::size_t begin, std::size_t end) const {
    if (end == begin + 1) return true;
    if (end - begin > most_words || pause_at(end - 1) >= long_pause) return false;
    // A few words in a long segment were not spoken slowly, but somewhere in it.
    return words_[end - 1].end - words_[begin].start <= longest_cue ||
           (words_[end - 1].is_estimated && !words_[end - 2].ends_segment &&
            columns(begin, end) <= width_ / 2);
  }

  /// Into as few lines as will do, of about one length.
  Wrapping wrap(std::size_t begin, std::size_t end) const {
    // The last n lines cannot start before earliest[n].
    std::vector<std::size_t> earliest{end};
    while (earliest.back() > begin) {
      if (std::ssize(earliest) > lines_) return {.cost = impossible};
      std::size_t first = earliest.back() - 1;
      while (first > begin && fits(first - 1, earliest.back())) --first;
      earliest.push_back(first);
    }
    Wrapping wrapping{.breaks = {begin}};
    for (std::size_t later = earliest.size() - 2; later > 0; --later) {
      const std::size_t first = wrapping.breaks.back();
      std::size_t best = earliest[later];
      double least = impossible;
      for (std::size_t at = std::max(best, first + 1); at < end && fits(first, at); ++at) {
        const auto line = static_cast<double>(columns(first, at));
        const double others = static_cast<double>(columns(at, end)) / static_cast<double>(later);
        const double disparity = (line - others) / std::max(line + others, 1.0);
        const double cost = costs_[at] / 2 + imbalance_cost * disparity * disparity;
        if (cost >= least) continue;
        least = cost;
        best = at;
      }
      wrapping.breaks.push_back(best);
      wrapping.cost += least;
    }
    wrapping.breaks.push_back(end);
    return wrapping;
  }

  double cost_of_cue(std::size_t begin, std::size_t end) const {
    double cost = cue_cost + costs_[end];
    for (std::size_t i = begin + 1; i < end; ++i) {
      if (ends_sentence_[i]) cost += inner_sentence_cost;
      if (pause_at(i) >= clause_pause) cost += inner_pause_cost;
    }
    if (columns(begin, end) < width_ / 3 && !(ends_sentence_[begin] && ends_sentence_[end])) {
      cost += fragment_cost;
    }
    // A cue may stay until the next begins. What follows the last is not known.
    const double until = end < words_.size() ? words_[end].start : words_.back().end;
    const double missing = shortest_cue - (until - words_[begin].start);
    return missing > 0 ? cost + flash_cost * (1 + missing) / 2 : cost;
  }

  std::span<const TimedText> words_;
  std::int64_t width_, lines_;
  std::vector<std::int64_t> offsets_;  ///< In columns.
  std::vector<double> costs_;
  std::vector<bool> ends_sentence_;
};

}  // namespace

std::vector<std::vector<std::size_t>> break_into_cues(std::span<const TimedText> words, int width,
                                                      int lines) {
  return Breaker(words, width, lines).run();
}

}  // namespace warploom::media
