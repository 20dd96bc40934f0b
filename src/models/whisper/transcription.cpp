#include "models/whisper/transcription.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/fail.h"
#include "base/parse.h"
#include "base/utf8.h"
#include "models/common/long_text.h"
#include "models/whisper/languages.h"
#include "models/whisper/pauses.h"
#include "models/whisper/session.h"
#include "models/whisper/timing.h"

namespace warploom::whisper {
namespace {

constexpr int rate = Whisper::sample_rate;

/// Text sampled above this temperature is too unreliable to steer the next window.
constexpr double max_context_temperature = 0.5;

/// Results that may wait behind a slow window, before reading stops.
constexpr std::size_t most_lanes = 1024;

std::int64_t to_samples(double seconds) { return std::llround(std::min(seconds, 1e12) * rate); }
double to_seconds(std::int64_t samples) { return static_cast<double>(samples) / rate; }

/// Too short for a word, or no louder than 16-bit dither. The model invents words for such audio,
/// and with confidence.
bool cannot_hold_speech(std::span<const float> samples) {
  return samples.size() < rate / 10 ||
         std::ranges::all_of(samples, [](float sample) { return std::abs(sample) <= 0x1p-15F; });
}

/// The power of larger ones would overflow.
void check_samples(std::span<const float> samples) {
  int bad = 0;
  for (const float sample : samples) bad |= static_cast<int>(!(std::abs(sample) < 1e12F));
  if (bad != 0)
    fail(ErrorKind::bad_data, "the audio has samples that are far too large or not finite");
}

TranscribeOptions checked(TranscribeOptions options, const Vocabulary& vocabulary) {
  const bool overrides = vocabulary.task_is_forced && !options.language.empty();
  if (!options.task) options.task = overrides ? WhisperTask::transcribe : vocabulary.default_task;
  if (options.beam_size != 0) check_beams(options.beam_size);
  if (options.temperatures.empty()) reject("at least one temperature is needed");
  for (const double temperature : options.temperatures) {
    if (!(temperature >= 0 && temperature <= 100)) {
      reject("a temperature must be from 0 to 100, not {}", temperature);
    }
  }
  if (std::isnan(options.max_compression_ratio) || std::isnan(options.min_logprob) ||
      std::isnan(options.no_speech_threshold)) {
    reject("the compression, log-probability and no-speech thresholds must be numbers");
  }
  if (!(options.start >= 0 && options.start < options.end)) {
    reject("the range from {} s to {} s must start at 0 or later, and before it ends",
           options.start, options.end);
  }
  return options;
}

/// One greedy attempt, which is judged as the final text will be.
TranscribeOptions options_for_guesses(const TranscribeOptions& options) {
  return {.task = options.task,
          .timestamps = false,
          .temperatures = {0},
          .max_compression_ratio = options.max_compression_ratio,
          .min_logprob = options.min_logprob,
          .no_speech_threshold = options.no_speech_threshold,
          .voice = options.voice};
}

/// Empty if the language is to be detected.
std::string given_language(const Vocabulary& vocabulary, const TranscribeOptions& options) {
  const std::string& name =
      options.language.empty() ? vocabulary.default_language : options.language;
  if (!name.empty() && normalise_language(name) != "auto") return vocabulary.language_code(name);
  return vocabulary.languages.empty() ? "en" : "";
}

std::vector<TokenId> encode_prompt(const Frontend& frontend, std::string_view text,
                                   std::string_view what) {
  if (trim(text).empty()) return {};
  if (!is_utf8(text)) reject("the {} must be UTF-8", what);
  if (!frontend.vocabulary.previous || !frontend.tokenizer) {
    reject("this model has no <|startofprev|> token, so it takes no {}", what);
  }
  text = ample_end(*frontend.tokenizer, trim(text), frontend.config.decoder.positions);
  return frontend.vocabulary.text_tokens(frontend.tokenizer->encode(" " + std::string(text)));
}

// After a pause of several seconds the model tends to stop listening, and it mishears a sentence
// that it gets alone. So such pauses are cut out, and only one of minutes ends a window.
TapeOptions tape_options(const Frontend& frontend, const Pace& pace, bool has_timestamps) {
  const std::int64_t window = window_size(frontend.config);
  TapeOptions options{.window = window,
                      .long_pause = pace.pause ? to_samples(*pace.pause) : 4 * window,
                      .whole_windows = !has_timestamps};
  // Live text cannot wait, and a benchmark has no words by which to undo a splice.
  if (!pace.pause && frontend.tokenizer) options.spliced_pause = window / 6;
  return options;
}

}  // namespace

Transcription::Transcription(const Frontend& frontend, generate::Engine& engine,
                             TranscribeOptions options, const Pace& pace, double duration)
    : frontend_(frontend),
      options_(checked(std::move(options), frontend.vocabulary)),
      guess_options_(options_for_guesses(options_)),
      language_(given_language(frontend.vocabulary, options_)),
      batched_(pace.batched),
      duration_(std::min(duration, options_.end)),
      range_{to_samples(options_.start), to_samples(options_.end)},
      tape_(options_.voice, range_.begin, tape_options(frontend, pace, options_.timestamps)),
      hotwords_(encode_prompt(frontend, options_.hotwords, "hotwords")),
      initial_prompt_(encode_prompt(frontend, options_.initial_prompt, "initial prompt")),
      client_(engine) {
  transcript_.language = language_;
  if (!batched_) lanes_.emplace_back();
  if (!options_.condition_on_previous_text && !language_.empty()) opening_ = Precedent();
  // Refuses a task that the model lacks, even if the audio turns out to be silent.
  frontend.vocabulary.task_prompt(language_, *options_.task, options_.timestamps);
  frontend.vocabulary.check_task(language_, *options_.task);
  const std::int64_t room = frontend.config.decoder.positions / 2 - 1;
  if (!hotwords_.empty() && std::ssize(hotwords_) > room) {
    reject("the hotwords take {} tokens or more, and at most {} fit", hotwords_.size(), room);
  }
  if (!initial_prompt_.empty() && std::ssize(hotwords_) + std::ssize(initial_prompt_) > room) {
    options_.reporter.warn(fmt::format("only the last {} tokens of the initial prompt fit",
                                       room - std::ssize(hotwords_)));
  }
  if (options_.word_timestamps && frontend.alignment.guessed) {
    options_.reporter.warn(
        "the model names no alignment heads that it has, so words are timed by all the heads of "
        "its upper layers, which is less exact");
  }
}

void Transcription::push(std::span<const float> samples) {
  // A second at a time, so that the tape stays short.
  for (std::size_t done = 0; done < samples.size() && !has_enough();) {
    const std::int64_t stop = position_ < range_.begin ? range_.begin : range_.end;
    const auto block = samples.subspan(
        done, std::min<std::int64_t>({rate, stop - position_, std::ssize(samples.subspan(done))}));
    if (position_ >= range_.begin) {
      check_samples(block);
      tape_.append(block);
    }
    position_ += std::ssize(block);
    done += block.size();
    submit_windows();
    report_progress();
  }
}

Transcript Transcription::finish() {
  if (range_.begin > 0 && position_ <= range_.begin) {
    options_.reporter.warn(
        fmt::format("the audio ends at {:g} s, before the range starts at {:g} s",
                    to_seconds(position_), options_.start));
  }
  tape_.close();
  submit_windows();
  wait_until(false, [&] { return is_idle(); });
  report_progress();
  transcript_.duration = to_seconds(position_);
  transcript_.text.erase(0, transcript_.text.find_first_not_of(' '));
  return std::move(transcript_);
}

std::optional<Segment> Transcription::guess() {
  guess_.window = tape_.unfinished();
  if (!guess_.window || cannot_hold_speech(guess_.window->samples)) return std::nullopt;
  if (!lanes_.empty()) guess_.precedent = lanes_.back().precedent;
  submit(guess_, guess_options_, /*may_change_language=*/false);
  wait_until(false, [&] { return client_.is_finished(*guess_.job); });
  const Reading& reading = guess_.job->reading();
  std::vector<Segment> segments;
  if (reading.trusted() && !reading.silent) {
    segments =
        time_segments(frontend_, *guess_.window, reading,
                      cut_segments(reading.tokens, frontend_.vocabulary, reading.heard), false);
  }
  return segments.empty() ? std::nullopt : std::optional(std::move(segments.front()));
}

// Each window has its own random numbers, so a result does not depend on the batch.
void Transcription::submit(Lane& lane, const TranscribeOptions& options, bool may_change_language) {
  const Window& window = *lane.window;
  const Precedent& precedent = lane.precedent;
  const bool has_text = !precedent.text.empty();
  WindowRequest request{.window = window,
                        .language = language_,
                        .history = precedent.history,
                        .hotwords = hotwords_,
                        .previous = has_text ? precedent.text : initial_prompt_,
                        .previous_language = has_text ? precedent.language : "",
                        .seed = options.seed * 0x9E3779B97F4A7C15 + window.start,
                        .follows_doubt = !precedent.was_sure};
  if (may_change_language) request.phrases = split_into_phrases(window.samples, most_phrases);
  client_.submit(lane.job.emplace(frontend_, options, std::move(request)));
}

void Transcription::submit_next_window(Lane& lane) {
  Tape& tape = lane.tape ? *lane.tape : tape_;
  if (lane.job) tape.consume(read(lane, lane.job->reading()));
  lane.job.reset();
  while ((lane.window = tape.next())) {
    if (!cannot_hold_speech(lane.window->samples)) return submit(lane, options_, language_.empty());
    tape.consume(lane.window->size());
  }
  if (lane.tape) lane.tape.emplace(std::nullopt, 0, TapeOptions());  // Frees its samples.
}

// Lanes are cut by the audio alone, so a result does not depend on the batch or on timing.
void Transcription::submit_windows() {
  if (!batched_) return wait_until(false, [&] { return is_idle(); });
  for (collect();; collect()) {
    const int windows = opening_ ? windows_per_lane : opening_windows;
    std::optional<Tape> part = tape_.split_off(options_.condition_on_previous_text ? windows : 1);
    if (!part) return;
    wait_until(false, [&] { return lanes_.size() < most_lanes; });
    wait_until(true, [&] { return client_.has_room(); });
    lanes_.emplace_back(std::move(part), opening_.value_or(Precedent()));
    if (!opening_) wait_until(false, [&] { return is_idle(); });
  }
}

bool Transcription::is_idle() const {
  return std::ranges::none_of(lanes_, [](const Lane& lane) { return lane.job.has_value(); });
}

template <typename Condition>
void Transcription::wait_until(bool for_room, const Condition& holds) {
  for (collect(); !holds(); collect()) {
    report_progress();
    client_.wait(for_room, std::chrono::milliseconds(100));
  }
}

void Transcription::collect() {
  for (Lane& lane : lanes_) {
    if (!lane.job || client_.is_finished(*lane.job)) submit_next_window(lane);
  }
  for (; !lanes_.empty(); lanes_.pop_front()) {
    Lane& lane = lanes_.front();
    for (Segment& segment : std::exchange(lane.segments, {})) deliver(std::move(segment));
    if (lane.job || !batched_) break;
    if (!opening_ && !transcript_.segments.empty()) opening_ = std::move(lane.precedent);
  }
}

/// Adds the segments of the lane's window. Returns where in it the next one starts, so that
/// whatever speech they leave out is heard again.
std::int64_t Transcription::read(Lane& lane, const Reading& reading) {
  const Window& window = *lane.window;
  const std::int64_t size = window_size(frontend_.config), end = reading.heard;
  const bool is_whole = window.whole || reading.heard < window.size();
  if (reading.silent || (!reading.trusted() && window.position_of(end) <= lane.passed_over)) {
    // Speech may begin in the last moments of music.
    return is_whole || !options_.voice ? end : end - size / 15;
  }
  const Cuts cuts = cut_segments(reading.tokens, frontend_.vocabulary, reading.heard);
  const std::vector<Segment> segments =
      time_segments(frontend_, window, reading, cuts, options_.word_timestamps);
  if (!segments.empty()) frontend_.vocabulary.check_task(reading.language, *options_.task);
  remember(lane.precedent, segments, reading);
  lane.segments.insert(lane.segments.end(), segments.begin(), segments.end());

  // The model says that speech follows, or else the detector hears much that may be speech.
  const bool announced = cuts.consumed < reading.heard;
  if (announced && !is_whole) return cuts.consumed;
  if (!announced && (segments.empty() || !options_.voice)) return end;
  const std::int64_t last_end =
      segments.empty() ? 0 : window.offset_of(to_samples(segments.back().end));
  const std::int64_t from =
      std::max(announced ? cuts.consumed : cuts.segments.back().end, last_end);
  const double enough = to_seconds(announced ? size / 100 : size / 20);
  if (from == 0 || window.sound_in({from, reading.heard}) < enough) return end;
  if (!announced) lane.passed_over = window.position_of(end);
  return from;
}

void Transcription::remember(Precedent& precedent, std::span<const Segment> segments,
                             const Reading& reading) const {
  for (const Segment& segment : segments) {
    precedent.history.add(frontend_.vocabulary.language_index(reading.language),
                          segment.end - segment.start);
  }
  precedent.was_sure = reading.sure;
  if (!options_.condition_on_previous_text) return;
  std::vector<TokenId>& text = precedent.text;
  if (!reading.trusted() || reading.temperature > max_context_temperature) return text.clear();
  if (std::exchange(precedent.language, reading.language) != reading.language || text.empty()) {
    text = initial_prompt_;
  }
  for (const Segment& segment : segments) {
    text.insert(text.end(), segment.tokens.begin(), segment.tokens.end());
  }
  const std::int64_t kept = frontend_.config.decoder.positions;
  if (std::ssize(text) > kept) text.erase(text.begin(), text.end() - kept);
}

void Transcription::deliver(Segment segment) {
  const double seconds = seconds_by_language_[segment.language] += segment.end - segment.start;
  if (seconds >= seconds_by_language_[transcript_.language])
    transcript_.language = segment.language;
  transcript_.text += segment.text;
  transcript_.segments.push_back(std::move(segment));
  if (options_.on_segment) options_.on_segment(transcript_.segments.back());
}

void Transcription::report_progress() const {
  const bool is_waiting = !lanes_.empty() && lanes_.front().job;
  const std::int64_t done = is_waiting ? lanes_.front().window->start : tape_.position();
  options_.reporter.progress(
      {"transcribing", to_seconds(std::min(done, position_)), duration_, "seconds"});
}

Transcript transcribe(const Frontend& frontend, generate::Engine& engine, AudioReader& audio,
                      const TranscribeOptions& options, bool wide) {
  if (audio.rate() != rate) {
    reject("Whisper needs audio that is read at {} Hz, not {}", rate, audio.rate());
  }
  const Pace pace{.batched = options.batched.value_or(wide)};
  Transcription transcription(frontend, engine, options, pace, audio.duration().value_or(0));
  std::vector<float> block(rate);
  for (std::size_t count = block.size(); count == block.size() && !transcription.has_enough();) {
    count = audio.read(block);
    transcription.push(std::span(block).first(count));
  }
  return transcription.finish();
}

}  // namespace warploom::whisper
