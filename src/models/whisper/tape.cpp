#include "models/whisper/tape.h"

#include <algorithm>
#include <utility>

#include "models/whisper/pauses.h"
#include "models/whisper/segments.h"

namespace warploom::whisper {

// For windows of 30 s, the margin is 0.4 s and the slack 1 s.
Tape::Tape(const std::optional<VoiceDetector>& voice, std::int64_t origin,
           const TapeOptions& options)
    : options_(options),
      margin_(std::min(options.window / 75, options.long_pause)),
      slack_(options.window / 30),
      begin_(origin) {
  if (voice) sound_finder_.emplace(VoiceDetector(), origin);
  if (voice && media::SpeechFinder::knows_voices(*voice)) voice_finder_.emplace(*voice, origin);
}

void Tape::append(std::span<const float> samples) {
  samples_.erase(samples_.begin(), samples_.begin() + std::exchange(consumed_, 0));
  samples_.insert(samples_.end(), samples.begin(), samples.end());
  if (sound_finder_) sound_finder_->push(samples);
  if (voice_finder_) voice_finder_->push(samples);
  update_spans();
  splice_pauses();
}

void Tape::close() {
  if (sound_finder_) sound_finder_->finish();
  if (voice_finder_) voice_finder_->finish();
  update_spans();
  closed_ = true;
}

std::int64_t Tape::in_recording(std::int64_t position) const {
  return removed_ + with_silences(splices_, position);
}

std::int64_t Tape::on_tape(std::int64_t position) const {
  return without_silences(splices_, position - removed_);
}

void Tape::update_spans() {
  const auto spans_of = [&](media::SpeechFinder& finder) {
    finder.forget_before(position());
    std::vector<Span> spans;
    for (const Span& span : finder.speech())
      spans.push_back({on_tape(span.begin), on_tape(span.end)});
    return spans;
  };
  sound_ = sound_finder_ ? spans_of(*sound_finder_) : std::vector<Span>{{begin_, end()}};
  if (voice_finder_) {
    // Silero may hear speech in noise that is louder.
    voice_ = spans_of(*voice_finder_);
    std::vector<Span> both;
    std::ranges::merge(sound_, *voice_, std::back_inserter(both), {}, &Span::begin, &Span::begin);
    sound_.clear();
    for (const Span& span : both) {
      if (sound_.empty() || sound_.back().end < span.begin) sound_.push_back(span);
      sound_.back().end = std::max(sound_.back().end, span.end);
    }
  }
  consume_to(begin_);
}

// The last pause is cut as it grows, so that it takes no memory.
void Tape::splice_pauses() {
  for (std::size_t i = 0; i < sound_.size(); ++i) {
    const std::int64_t stops = sound_[i].end, resumes = end_of_pause(i);
    const std::int64_t at = stops + margin_, length = resumes - margin_ - at;
    if (length <= 0 || in_recording(resumes) - in_recording(stops) < options_.spliced_pause)
      continue;
    const auto first = samples_.begin() + consumed_ + (at - begin_);
    samples_.erase(first, first + length);
    if (splices_.empty() || splices_.back().at != at) splices_.push_back({at, 0});
    splices_.back().length += length;
    update_spans();
  }
}

/// As far as it is known, for the pause after `sound_[index]`.
std::int64_t Tape::end_of_pause(std::size_t index) const {
  return std::min(index + 1 < sound_.size() ? sound_[index + 1].begin : end(), settled());
}

void Tape::consume_to(std::int64_t position) {
  consumed_ += position - begin_;
  begin_ = position;
  removed_ = in_recording(position) - position;
  std::erase_if(splices_, [&](const Splice& splice) { return splice.at <= position; });
  std::erase_if(sound_, [&](const Span& span) { return span.end <= position; });
}

std::int64_t Tape::settled() const {
  if (closed_ || !sound_finder_) return end();
  const std::int64_t sound = sound_finder_->settled();
  return on_tape(voice_finder_ ? std::min(sound, voice_finder_->settled()) : sound);
}

void Tape::skip_silence() {
  if (sound_.empty()) {
    consume_to(closed_ ? end() : std::max(begin_, settled() - slack_ - 1));
  } else if (const std::int64_t first = std::min(sound_.front().begin, settled());
             in_recording(first) - position() > slack_) {
    consume_to(std::max(begin_, first - margin_));
  }
}

std::optional<Window> Tape::next() {
  skip_silence();
  if (sound_.empty()) return std::nullopt;
  const std::int64_t limit =
      closed_ ? std::min(end(), begin_ + options_.window) : begin_ + options_.window;
  for (std::size_t i = 0; i < sound_.size() && sound_[i].end + margin_ <= limit; ++i) {
    const std::int64_t resumes = end_of_pause(i);
    const std::int64_t pause = in_recording(resumes) - in_recording(sound_[i].end);
    const bool is_last = closed_ && resumes == end();
    if (pause >= options_.long_pause || (is_last && pause >= options_.spliced_pause) ||
        (resumes >= limit && limit - sound_[i].end > slack_)) {
      return cut(sound_[i].end + margin_, true);
    }
  }
  if (closed_ && limit == end()) return cut(limit, true);
  if (settled() <= limit) return std::nullopt;
  if (const auto splice = last_splice(limit - options_.window / 2, limit))
    return cut(*splice, true);
  return options_.whole_windows ? cut(late_pause(options_.window), true) : cut(limit, false);
}

std::optional<Window> Tape::unfinished() const {
  if (sound_.empty()) return std::nullopt;
  return cut(std::min(end(), begin_ + options_.window), false);
}

std::optional<Tape> Tape::split_off(int windows) {
  skip_silence();
  const std::int64_t length = windows * options_.window;
  const bool is_short = settled() <= begin_ + length;
  if (sound_.empty() || (is_short && !closed_)) return std::nullopt;
  const std::int64_t until = is_short ? end() : late_pause(length);
  Tape part(std::nullopt, begin_, options_);
  part.splices_ = splices_;
  part.removed_ = removed_;
  part.samples_.assign(samples_.begin() + consumed_,
                       samples_.begin() + consumed_ + (until - begin_));
  part.sound_ = clip(sound_, {0, until});
  part.voice_ = voice_;
  part.closed_ = true;
  consume_to(until);
  return part;
}

std::optional<std::int64_t> Tape::last_splice(std::int64_t from, std::int64_t to) const {
  const std::vector<Splice> inside = clip(splices_, {from, to});
  return inside.empty() ? std::nullopt : std::optional(from + inside.back().at);
}

/// The best in the last quarter of the next `length` samples.
std::int64_t Tape::late_pause(std::int64_t length) const {
  const std::int64_t late = length / 4 / samples_per_timestamp * samples_per_timestamp;
  const std::int64_t skipped = length - late;
  if (const auto splice = last_splice(begin_ + skipped, begin_ + length)) return *splice;
  return begin_ + skipped +
         best_pause(std::span(samples_).subspan(consumed_ + skipped, late), options_.window / 100);
}

Window Tape::cut(std::int64_t end, bool whole) const {
  const auto first = samples_.begin() + consumed_;
  return {.start = position(),
          .samples = {first, first + (end - begin_)},
          .splices = clip(splices_, {begin_, end}),
          .sound = clip(sound_, {begin_, end}),
          .voice = voice_ ? std::optional(clip(*voice_, {begin_, end})) : std::nullopt,
          .whole = whole};
}

}  // namespace warploom::whisper
