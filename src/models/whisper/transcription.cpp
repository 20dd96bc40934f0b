#include "models/whisper/transcription.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "models/whisper/segments.h"
#include "models/whisper/window_decoder.h"

namespace warploom::whisper {
namespace {

/// Text sampled above this temperature is too unreliable to steer the next window.
constexpr double max_context_temperature = 0.5;

/// The stretch of audio that the model hears at once.
class SlidingWindow {
 public:
  SlidingWindow(AudioReader& audio, std::int64_t size) : audio_(audio), buffer_(size) {
    advance(0);
  }

  /// Fewer than a whole window at the end of the audio, and then none.
  std::span<const float> samples() const { return std::span(buffer_).first(filled_); }

  /// The time of a sample of this window.
  double seconds_at(std::int64_t sample) const {
    return static_cast<double>(offset_ + sample) / audio_.rate();
  }

  void advance(std::int64_t count) {
    std::shift_left(buffer_.begin(), buffer_.begin() + filled_, count);
    offset_ += count;
    filled_ -= count;
    filled_ += static_cast<std::int64_t>(audio_.read(std::span(buffer_).subspan(filled_)));
  }

 private:
  AudioReader& audio_;
  std::vector<float> buffer_;
  std::int64_t offset_ = 0;
  std::int64_t filled_ = 0;
};

/// Too short for a word, or no louder than 16-bit dither. The model invents words for such audio,
/// and with confidence.
bool cannot_hold_speech(std::span<const float> samples) {
  return samples.size() < Whisper::sample_rate / 10 ||
         std::ranges::all_of(samples, [](float sample) { return std::abs(sample) <= 0x1p-15F; });
}

void check_options(const TranscribeOptions& options, const AudioReader& audio) {
  if (audio.rate() != Whisper::sample_rate) {
    reject("Whisper needs audio that is read at {} Hz, not {}", Whisper::sample_rate, audio.rate());
  }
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
}

/// Empty if the language is to be detected.
std::string given_language(const Vocabulary& vocabulary, const TranscribeOptions& options) {
  const std::string& name =
      options.language.empty() ? vocabulary.default_language : options.language;
  if (!name.empty()) return vocabulary.language_code(name);
  return vocabulary.languages.empty() ? "en" : "";
}

class Transcription {
 public:
  Transcription(const Frontend& frontend, Listener& listener, const TranscribeOptions& options)
      : frontend_(frontend),
        listener_(listener),
        options_(options),
        decoder_(listener, frontend.vocabulary, frontend.tokenizer, options,
                 frontend.config.decoder.positions),
        language_(given_language(frontend.vocabulary, options)) {
    // Refuses a task that the model lacks, even if the audio turns out to be silent.
    frontend.vocabulary.task_prompt(language_, options.task, options.timestamps);
    transcript_.language = language_;
  }

  /// Returns how many of the window's samples are dealt with.
  std::int64_t add(const SlidingWindow& window) {
    const std::int64_t samples = std::ssize(window.samples());
    if (cannot_hold_speech(window.samples())) return samples;

    const WhisperConfig& config = frontend_.config;
    const Array features = frontend_.log_mel(window.samples(), config.mel_frames());
    listener_.hear(features.reshaped({1, config.mel_bins, config.mel_frames()}));
    // The language is settled by the first window that holds speech.
    if (transcript_.language.empty()) language_ = decoder_.detect_language();
    const Reading reading = decoder_.read(language_, context_);
    if (reading.silent) return samples;
    transcript_.language = language_;

    const Cuts cuts = cut_segments(reading.tokens, frontend_.vocabulary, samples);
    for (const Cut& cut : cuts.segments) add_segment(cut, reading, window);
    limit_context(reading);
    return cuts.consumed;
  }

  Transcript finish(double duration) {
    transcript_.duration = duration;
    transcript_.text.erase(0, transcript_.text.find_first_not_of(' '));
    return std::move(transcript_);
  }

 private:
  void add_segment(const Cut& cut, const Reading& reading, const SlidingWindow& window) {
    std::string text = decoder_.text_of(cut.tokens);
    // A segment without length lies past the end of the audio, so nobody said it.
    if (cut.start == cut.end || text.find_first_not_of(" \t\r\n") == std::string::npos) return;
    context_.insert(context_.end(), cut.tokens.begin(), cut.tokens.end());
    transcript_.text += text;
    transcript_.segments.push_back({.start = window.seconds_at(cut.start),
                                    .end = window.seconds_at(cut.end),
                                    .text = std::move(text),
                                    .tokens = {cut.tokens.begin(), cut.tokens.end()},
                                    .avg_logprob = reading.avg_logprob,
                                    .no_speech_prob = reading.no_speech_prob,
                                    .temperature = reading.temperature,
                                    .compression_ratio = reading.compression_ratio});
    if (options_.on_segment) options_.on_segment(transcript_.segments.back());
  }

  void limit_context(const Reading& reading) {
    const bool reliable = reading.trusted() && reading.temperature <= max_context_temperature;
    const std::int64_t kept =
        reliable && options_.condition_on_previous_text ? frontend_.config.decoder.positions : 0;
    if (std::ssize(context_) > kept) context_.erase(context_.begin(), context_.end() - kept);
  }

  const Frontend& frontend_;
  Listener& listener_;
  const TranscribeOptions& options_;
  WindowDecoder decoder_;
  std::string language_;
  std::vector<TokenId> context_;
  Transcript transcript_;
};

}  // namespace

Frontend::Frontend(const Checkpoint& checkpoint)
    : config(checkpoint.config()),
      tokenizer(checkpoint),
      vocabulary(
          read_vocabulary(tokenizer, checkpoint.config(),
                          checkpoint.optional_config("generation_config.json").value_or(Config()))),
      log_mel({.bins = static_cast<int>(config.mel_bins)}) {}

Transcript transcribe(const Frontend& frontend, Listener& listener, AudioReader& audio,
                      const TranscribeOptions& options) {
  check_options(options, audio);
  Transcription transcription(frontend, listener, options);
  SlidingWindow window(audio, frontend.config.encoder.positions * samples_per_timestamp);
  while (true) {
    options.reporter.progress(
        {"transcribing", window.seconds_at(0), audio.duration().value_or(0), "seconds"});
    if (window.samples().empty()) return transcription.finish(window.seconds_at(0));
    window.advance(transcription.add(window));
  }
}

}  // namespace warploom::whisper
