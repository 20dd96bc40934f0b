#include "models/whisper/timing.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "models/whisper/pauses.h"
#include "models/whisper/words.h"

namespace warploom::whisper {
namespace {

/// The times of one window, in seconds. They are the recording's up to the first splice.
class Clock {
 public:
  explicit Clock(const Window& window) : window_(window) {}

  double operator()(std::int64_t sample) const {
    return static_cast<double>(window_.start + std::min(sample, window_.size())) /
           Whisper::sample_rate;
  }

  /// Draws the two times in to the speech between them. A little of the speech before or after them
  /// does not count, as the model's times are not exact.
  void fit_to(const std::vector<Span>& speech, double& start, double& end) const {
    constexpr double lead = 0.1, trail = 0.2;
    const auto overlap = [&](const Span& span) {
      return std::min((*this)(span.end), end) - std::max((*this)(span.begin), start);
    };
    double longest = 0;
    for (const Span& span : speech) longest = std::max(longest, overlap(span));
    const double enough = std::clamp(longest, 0.1, 0.3);
    double first = end, last = start;
    for (const Span& span : speech) {
      const double begins = (*this)(span.begin), ends = (*this)(span.end);
      if (overlap(span) < std::min(enough, ends - begins)) continue;
      first = std::min(first, begins);
      last = ends;
    }
    if (first >= last) return;
    start = std::max(start, first - lead);
    end = std::min(end, last + trail);
  }

  void fit(Word& word) const {
    const Span spoken = without_pause(window_.samples, {sample(word.start), sample(word.end)});
    word.start = (*this)(spoken.begin);
    word.end = (*this)(spoken.end);
    fit_to(window_.sound, word.start, word.end);
  }

  /// Silero knows where speech starts after music, unless it has missed much of it.
  void fit(Segment& segment, const Cut& cut) const {
    const bool is_voiced = window_.voice_in({cut.start, cut.end}) >
                           1.5 * static_cast<double>(segment.text.size()) / fastest_speech;
    fit_to(is_voiced ? *window_.voice : window_.sound, segment.start, segment.end);
  }

  /// The samples between the splices before and after the word's middle.
  Span stretch_of(const Word& word) const {
    const std::int64_t middle = sample((word.start + word.end) / 2);
    const auto next = std::ranges::upper_bound(window_.splices, middle, {}, &Splice::at);
    return {next == window_.splices.begin() ? 0 : std::prev(next)->at,
            next == window_.splices.end() ? window_.size() : next->at};
  }

  /// The true time in the recording, of a time that belongs in `stretch`.
  double restore(double time, const Span& stretch) const {
    const std::int64_t offset = std::clamp(sample(time), stretch.begin, stretch.end);
    return static_cast<double>(window_.position_of(stretch.begin) + offset - stretch.begin) /
           Whisper::sample_rate;
  }

 private:
  std::int64_t sample(double time) const {
    return std::clamp<std::int64_t>(std::llround(time * Whisper::sample_rate) - window_.start, 0,
                                    window_.size());
  }

  const Window& window_;
};

/// One for each token of the reading; those of timestamps are empty.
std::vector<TimedToken> time_tokens(const Frontend& frontend, const Window& window,
                                    const Reading& reading, std::int64_t consumed) {
  const Clock clock(window);
  const std::int64_t count = std::ssize(frontend.vocabulary.text_tokens(reading.tokens));
  const std::vector<std::int64_t> frames =
      warp(reading.attention, reading.first_text_row, count + 1,
           ceil_div(reading.heard, samples_per_timestamp));
  const auto time_of = [&](std::size_t row) {
    return clock(std::min(frames[row] * samples_per_timestamp, consumed));
  };
  std::vector<TimedToken> timed(reading.tokens.size());
  for (std::size_t i = 0, row = 0; i < timed.size() && frontend.tokenizer; ++i) {
    if (frontend.vocabulary.is_timestamp(reading.tokens[i])) continue;
    timed[i] = {frontend.tokenizer->decode_bytes({&reading.tokens[i], 1}), time_of(row),
                time_of(row + 1), std::exp(reading.logprobs[i])};
    ++row;
  }
  return timed;
}

/// Words are timed more exactly than segments, so they set the segments' ends.
void fit_to_words(std::span<Segment> segments, const Clock& clock) {
  for (Segment& segment : segments) {
    for (Word& word : segment.words) clock.fit(word);
  }
  shorten_long_words(segments);
  for (Segment& segment : segments) {
    segment.start = segment.words.front().start;
    segment.end = segment.words.back().end;
  }
}

/// Makes a segment of each run of words between splices. `starts` has each word's first token.
void split_at_splices(const Frontend& frontend, const Clock& clock, const Segment& whole,
                      std::span<const std::size_t> starts, std::vector<Segment>& parts) {
  const std::vector<Word>& words = whole.words;
  for (std::size_t begin = 0, end = 0; begin < words.size(); begin = end) {
    const Span stretch = clock.stretch_of(words[begin]);
    while (end < words.size() && clock.stretch_of(words[end]).begin <= stretch.begin) ++end;
    Segment& part = parts.emplace_back(whole);
    part.tokens.assign(
        whole.tokens.begin() + (begin == 0 ? 0 : starts[begin]),
        end == words.size() ? whole.tokens.end() : whole.tokens.begin() + starts[end]);
    part.text = frontend.text_of(part.tokens);
    part.words.assign(words.begin() + begin, words.begin() + end);
    for (Word& word : part.words) {
      word.start = clock.restore(word.start, stretch);
      word.end = clock.restore(word.end, stretch);
    }
    part.start = part.words.front().start;
    part.end = part.words.back().end;
  }
}

}  // namespace

std::vector<Segment> time_segments(const Frontend& frontend, const Window& window,
                                   const Reading& reading, const Cuts& cuts, bool with_words) {
  const Clock clock(window);
  const std::vector<TimedToken> timed = reading.attention.size() > 0
                                            ? time_tokens(frontend, window, reading, cuts.consumed)
                                            : std::vector<TimedToken>();
  std::vector<Segment> segments;
  std::vector<std::vector<std::size_t>> starts;
  for (const Cut& cut : cuts.segments) {
    Segment segment{.start = clock(cut.start),
                    .end = clock(cut.end),
                    .text = frontend.text_of(cut.tokens),
                    .tokens = {cut.tokens.begin(), cut.tokens.end()},
                    .avg_logprob = reading.avg_logprob,
                    .no_speech_prob = reading.no_speech_prob,
                    .temperature = reading.temperature,
                    .compression_ratio = reading.compression_ratio,
                    .seek = window.start / (Whisper::sample_rate / 100),
                    .language = reading.language};
    // A segment without length lies past the end of the audio, so nobody said it.
    if (cut.start == cut.end || segment.text.find_first_not_of(" \t\r\n") == std::string::npos) {
      continue;
    }
    if (!reading.made_up.empty() && reading.made_up[&cut - cuts.segments.data()]) continue;
    clock.fit(segment, cut);
    if (!timed.empty()) {
      const auto tokens =
          std::span(timed).subspan(cut.tokens.data() - reading.tokens.data(), cut.tokens.size());
      segment.words = join_words(tokens);
      starts.push_back(word_starts(tokens));
    }
    segments.push_back(std::move(segment));
  }
  if (!timed.empty()) fit_to_words(segments, clock);
  if (window.splices.empty()) return segments;
  std::vector<Segment> parts;
  for (std::size_t i = 0; i < segments.size(); ++i) {
    split_at_splices(frontend, clock, segments[i], starts[i], parts);
  }
  for (Segment& part : parts) part.words.resize(with_words ? part.words.size() : 0);
  return parts;
}

}  // namespace warploom::whisper
