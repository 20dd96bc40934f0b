#include "models/whisper/transcription.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/fail.h"
#include "base/parse.h"
#include "base/utf8.h"
#include "models/whisper/engine.h"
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

TranscribeOptions checked(TranscribeOptions options) {
  check_beams(options.beam_size);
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
          .no_speech_threshold = options.no_speech_threshold};
}

/// Empty if the language is to be detected.
std::string given_language(const Vocabulary& vocabulary, const TranscribeOptions& options) {
  const std::string& name =
      options.language.empty() ? vocabulary.default_language : options.language;
  if (!name.empty()) return vocabulary.language_code(name);
  return vocabulary.languages.empty() ? "en" : "";
}

std::vector<TokenId> encode_prompt(const Frontend& frontend, std::string_view text,
                                   std::string_view what) {
  if (trim(text).empty()) return {};
  if (!is_utf8(text)) reject("the {} must be UTF-8", what);
  if (!frontend.vocabulary.previous || !frontend.tokenizer) {
    reject("this model has no <|startofprev|> token, so it takes no {}", what);
  }
  return frontend.vocabulary.text_tokens(frontend.tokenizer->encode(" " + std::string(trim(text))));
}

TapeOptions tape_options(const WhisperConfig& config, const Pace& pace) {
  const std::int64_t window = window_size(config);
  // After a pause of several seconds, the model tends to stop listening.
  return {window, pace.pause ? to_samples(*pace.pause) : window / 6, pace.batched};
}

}  // namespace

Transcription::Transcription(const Frontend& frontend, Scheduler& scheduler,
                             TranscribeOptions options, const Pace& pace, double duration)
    : frontend_(frontend),
      options_(checked(std::move(options))),
      guess_options_(options_for_guesses(options_)),
      batched_(pace.batched),
      duration_(std::min(duration, options_.end)),
      range_{to_samples(options_.start), to_samples(options_.end)},
      tape_(options_.voice, range_.begin, tape_options(frontend.config, pace)),
      hotwords_(encode_prompt(frontend, options_.hotwords, "hotwords")),
      initial_prompt_(encode_prompt(frontend, options_.initial_prompt, "initial prompt")),
      client_(scheduler) {
  transcript_.language = given_language(frontend.vocabulary, options_);
  // Refuses a task that the model lacks, even if the audio turns out to be silent.
  frontend.vocabulary.task_prompt(transcript_.language, options_.task, options_.timestamps);
  const std::int64_t room = frontend.config.decoder.positions / 2 - 1;
  if (!hotwords_.empty() && std::ssize(hotwords_) > room) {
    reject("the hotwords take {} tokens, and at most {} fit", hotwords_.size(), room);
  }
  if (!initial_prompt_.empty() && std::ssize(hotwords_) + std::ssize(initial_prompt_) > room) {
    options_.reporter.warn(fmt::format("only the last {} of the initial prompt's {} tokens fit",
                                       room - std::ssize(hotwords_), initial_prompt_.size()));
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
  std::optional<Window> window = tape_.unfinished();
  if (!window || cannot_hold_speech(window->samples)) return std::nullopt;
  guess_.pieces = {{std::move(*window)}};
  if (!lanes_.empty()) guess_.context = lanes_.back().context;
  submit(guess_, guess_options_);
  wait_until(false, [&] { return client_.is_finished(*guess_.job); });
  const Window& heard = guess_.pieces.front().window;
  const Reading& reading = guess_.job->decoder.reading();
  std::vector<Segment> segments;
  if (reading.trusted() && !reading.silent) {
    segments = time_segments(frontend_, heard, reading,
                             cut_segments(reading.tokens, frontend_.vocabulary, heard.size()));
  }
  return segments.empty() ? std::nullopt : std::optional(std::move(segments.front()));
}

// Each window has its own random numbers, so a result does not depend on the batch.
void Transcription::submit(Lane& lane, const TranscribeOptions& options) {
  const Window& window = lane.pieces.front().window;
  WindowRequest request{.samples = window.samples,
                        .language = transcript_.language,
                        .hotwords = hotwords_,
                        .previous = lane.context.empty() ? initial_prompt_ : lane.context,
                        .seed = options.seed * 0x9E3779B97F4A7C15 + window.start};
  client_.submit(lane.job.emplace(WindowDecoder(frontend_, options, std::move(request))));
}

void Transcription::submit_windows() {
  collect();
  while (std::optional<Window> window = tape_.next()) {
    const bool is_blank = cannot_hold_speech(window->samples);
    if (window->whole || is_blank) tape_.consume_to(window->start + window->size());
    if (is_blank) continue;
    Lane& lane = lane_with_room();
    --lane.room;
    lane.pieces.push_back({std::move(*window)});
    // The language is settled by the first window that holds speech.
    wait_until(false, [&] { return (batched_ && !transcript_.language.empty()) || is_idle(); });
  }
}

// Lanes are cut by count alone, so a result does not depend on the batch or on timing.
Transcription::Lane& Transcription::lane_with_room() {
  if (!lanes_.empty() && lanes_.back().room > 0) return lanes_.back();
  if (!batched_) return lanes_.emplace_back(std::numeric_limits<std::int64_t>::max());
  const bool carries_text = options_.condition_on_previous_text;
  if (carries_text && lanes_.empty() && !opening_text_) return lanes_.emplace_back(opening_windows);
  wait_until(false, [&] { return (opening_text_ || !carries_text) && lanes_.size() < most_lanes; });
  wait_until(true, [&] { return client_.has_room(); });
  Lane& lane = lanes_.emplace_back(carries_text ? windows_per_lane : 1);
  if (carries_text) lane.context = *opening_text_;
  return lane;
}

bool Transcription::is_idle() const {
  return std::ranges::all_of(lanes_, [](const Lane& lane) { return lane.pieces.empty(); });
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
    if (lane.job && client_.is_finished(*lane.job)) {
      const Piece piece = std::move(lane.pieces.front());
      lane.pieces.pop_front();
      read(lane, piece, lane.job->decoder.reading());
      lane.job.reset();
    }
    if (!lane.job && !lane.pieces.empty()) submit(lane, options_);
  }
  for (; !lanes_.empty(); lanes_.pop_front()) {
    Lane& lane = lanes_.front();
    for (Segment& segment : std::exchange(lane.segments, {})) deliver(std::move(segment));
    if (lane.job || lane.room > 0) break;
    if (!opening_text_) opening_text_ = std::move(lane.context);
  }
}

/// Adds the piece's segments to its lane, and has whatever speech they leave out heard again.
void Transcription::read(Lane& lane, const Piece& piece, const Reading& reading) {
  const Window& window = piece.window;
  std::vector<Segment> segments;
  Cuts cuts{.consumed = window.size()};
  const bool convincing =
      reading.trusted() && reading.no_speech_prob <= options_.no_speech_threshold;
  if (!reading.silent && (convincing || !piece.doubtful)) {
    transcript_.language = reading.language;
    cuts = cut_segments(reading.tokens, frontend_.vocabulary, window.size());
    segments = time_segments(frontend_, window, reading, cuts);
    remember(lane, segments, reading);
    lane.segments.insert(lane.segments.end(), segments.begin(), segments.end());
  }
  if (!window.whole) return tape_.consume_to(window.start + cuts.consumed);
  if (segments.empty() && cuts.consumed == window.size()) return;

  // The model says that speech follows, or else the detector hears much of it.
  const bool announced = cuts.consumed < window.size();
  if (!announced && !options_.voice) return;
  const std::int64_t last_end =
      segments.empty() ? 0 : to_samples(segments.back().end) - window.start;
  const std::int64_t from =
      std::max(announced ? cuts.consumed : cuts.segments.back().end, last_end);
  const std::int64_t size = window_size(frontend_.config);
  if (window.speech_after(from) < (announced ? size / 100 : size / 20)) return;
  Window rest = window.rest(from);
  if (!cannot_hold_speech(rest.samples)) lane.pieces.push_front({std::move(rest), !announced});
}

void Transcription::remember(Lane& lane, std::span<const Segment> segments,
                             const Reading& reading) const {
  if (!options_.condition_on_previous_text) return;
  std::vector<TokenId>& context = lane.context;
  if (!reading.trusted() || reading.temperature > max_context_temperature) return context.clear();
  if (context.empty()) context = initial_prompt_;
  for (const Segment& segment : segments) {
    context.insert(context.end(), segment.tokens.begin(), segment.tokens.end());
  }
  const std::int64_t kept = frontend_.config.decoder.positions;
  if (std::ssize(context) > kept) context.erase(context.begin(), context.end() - kept);
}

void Transcription::deliver(Segment segment) {
  transcript_.text += segment.text;
  transcript_.segments.push_back(std::move(segment));
  if (options_.on_segment) options_.on_segment(transcript_.segments.back());
}

void Transcription::report_progress() const {
  const bool is_waiting = !lanes_.empty() && lanes_.front().job;
  const std::int64_t done = is_waiting ? lanes_.front().pieces.front().window.start : tape_.begin();
  options_.reporter.progress(
      {"transcribing", to_seconds(std::min(done, position_)), duration_, "seconds"});
}

Transcript transcribe(const Frontend& frontend, Scheduler& scheduler, AudioReader& audio,
                      const TranscribeOptions& options, bool wide) {
  if (audio.rate() != rate) {
    reject("Whisper needs audio that is read at {} Hz, not {}", rate, audio.rate());
  }
  const Pace pace{.batched = options.batched.value_or(wide)};
  Transcription transcription(frontend, scheduler, options, pace, audio.duration().value_or(0));
  std::vector<float> block(rate);
  for (std::size_t count = block.size(); count == block.size() && !transcription.has_enough();) {
    count = audio.read(block);
    transcription.push(std::span(block).first(count));
  }
  return transcription.finish();
}

}  // namespace warploom::whisper
