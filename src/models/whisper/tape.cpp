#include "models/whisper/tape.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "models/whisper/segments.h"

namespace warploom::whisper {
namespace {

/// The parts of `spans` in [begin, end), counted from `begin`.
std::vector<Span> clip(const std::vector<Span>& spans, std::int64_t begin, std::int64_t end) {
  std::vector<Span> parts;
  for (const Span& span : spans) {
    const Span part{std::max(span.begin, begin) - begin, std::min(span.end, end) - begin};
    if (part.begin < part.end) parts.push_back(part);
  }
  return parts;
}

}  // namespace

std::int64_t Window::speech_after(std::int64_t position) const {
  std::int64_t total = 0;
  for (const Span& span : clip(speech, position, size())) total += span.end - span.begin;
  return total;
}

Window Window::rest(std::int64_t position) const {
  return {start + position,
          {samples.begin() + position, samples.end()},
          clip(speech, position, size()),
          whole};
}

// For windows of 30 s, the margin is 0.4 s and the slack 1 s.
Tape::Tape(const std::optional<VoiceDetector>& voice, std::int64_t origin,
           const TapeOptions& options)
    : options_(options),
      margin_(std::min(options.window / 75, options.long_pause)),
      slack_(options.window / 30),
      begin_(origin) {
  if (voice) finder_.emplace(*voice, origin);
}

void Tape::append(std::span<const float> samples) {
  samples_.insert(samples_.end(), samples.begin(), samples.end());
  if (finder_) finder_->push(samples);
}

void Tape::close() {
  if (finder_) finder_->finish();
  closed_ = true;
}

void Tape::consume_to(std::int64_t position) {
  samples_.erase(samples_.begin(), samples_.begin() + (position - begin_));
  begin_ = position;
  if (finder_) finder_->forget_before(position);
}

std::vector<Span> Tape::speech() const {
  if (finder_) return {finder_->speech().begin(), finder_->speech().end()};
  return samples_.empty() ? std::vector<Span>() : std::vector<Span>{{begin_, end()}};
}

std::int64_t Tape::settled() const { return finder_ && !closed_ ? finder_->settled() : end(); }

void Tape::skip_silence() {
  const std::vector<Span> spans = speech();
  if (spans.empty()) {
    consume_to(closed_ ? end() : std::max(begin_, settled() - slack_ - 1));
  } else if (spans.front().begin - begin_ > slack_) {
    consume_to(spans.front().begin - margin_);
  }
}

std::optional<Window> Tape::next() {
  skip_silence();
  const std::vector<Span> spans = speech();
  if (spans.empty()) return std::nullopt;
  const std::int64_t limit =
      closed_ ? std::min(end(), begin_ + options_.window) : begin_ + options_.window;
  for (std::size_t i = 0; i < spans.size() && spans[i].end + margin_ <= limit; ++i) {
    const std::int64_t resumes = i + 1 < spans.size() ? spans[i + 1].begin : settled();
    if (resumes - spans[i].end >= options_.long_pause ||
        (resumes >= limit && limit - spans[i].end > slack_)) {
      return cut(spans[i].end + margin_, true);
    }
  }
  if (closed_ && limit == end()) return cut(limit, true);
  if (settled() <= limit) return std::nullopt;
  return options_.whole_windows ? cut(quietest_late_moment(), true) : cut(limit, false);
}

std::optional<Window> Tape::unfinished() const {
  if (speech().empty()) return std::nullopt;
  return cut(std::min(end(), begin_ + options_.window), false);
}

/// The middle of the quietest hundredth of a window in its last quarter. A pause of that length,
/// 0.3 s, is usually between phrases.
std::int64_t Tape::quietest_late_moment() const {
  const std::int64_t frames = options_.window / samples_per_timestamp;
  const std::int64_t first = frames * 3 / 4, length = std::max<std::int64_t>(frames / 100, 1);
  std::vector<float> energies;
  for (std::int64_t frame = first; frame < frames; ++frame) {
    const auto samples = samples_.begin() + frame * samples_per_timestamp;
    energies.push_back(
        std::transform_reduce(samples, samples + samples_per_timestamp, samples, 0.0F));
  }
  std::int64_t best = 0;
  float least = std::numeric_limits<float>::infinity();
  for (std::int64_t i = 0; i + length <= std::ssize(energies); ++i) {
    const float energy = std::reduce(energies.begin() + i, energies.begin() + i + length);
    if (energy > least) continue;
    least = energy;
    best = i;
  }
  return begin_ + (first + best + (length + 1) / 2) * samples_per_timestamp;
}

Window Tape::cut(std::int64_t end, bool whole) const {
  return {begin_,
          {samples_.begin(), samples_.begin() + (end - begin_)},
          clip(speech(), begin_, end),
          whole};
}

}  // namespace warploom::whisper
