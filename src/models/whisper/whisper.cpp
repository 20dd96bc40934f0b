#include "warploom/whisper.h"

#include <utility>

#include "base/fail.h"
#include "models/whisper/session.h"
#include "models/whisper/transcription.h"
#include "models/whisper/window_model.h"

namespace warploom {

struct Whisper::State {
  State(const Checkpoint& checkpoint, const Device& device, const WhisperOptions& options)
      : frontend(checkpoint),
        session(WhisperNetwork(frontend.config, checkpoint.weights()), frontend.vocabulary,
                frontend.alignment.heads, device, options.precision, options.batch) {}

  whisper::Frontend frontend;
  whisper::Session session;
  whisper::WindowModel model{session};
  generate::Engine engine{model};
};

Whisper::Whisper(const Checkpoint& checkpoint, const Device& device, const WhisperOptions& options)
    : state_(std::make_shared<State>(checkpoint, device, options)) {}

Transcript Whisper::transcribe(AudioReader& audio, const TranscribeOptions& options) const {
  Transcript transcript;
  do {
    transcript = whisper::transcribe(state_->frontend, state_->engine, audio, options,
                                     state_->session.is_wide());
  } while (transcript.segments.empty() && audio.next_track());
  return transcript;
}

std::vector<std::string> Whisper::languages() const {
  std::vector<std::string> codes;
  for (const auto& language : state_->frontend.vocabulary.languages) codes.push_back(language.code);
  if (codes.empty()) codes.emplace_back("en");
  return codes;
}

struct LiveTranscriber::State {
  State(const Whisper& model, TranscribeOptions options, LiveOptions live)
      : model(model),
        live(std::move(live)),
        transcription(model.state_->frontend, model.state_->engine, std::move(options),
                      {.pause = this->live.pause}) {}

  /// Runs `action`, unless an earlier one has thrown or was the last.
  template <typename Action>
  void use(bool is_last, const Action& action) {
    if (std::exchange(is_over, true)) reject("this live transcription has finished or failed");
    action();
    is_over = is_last;
  }

  Whisper model;
  LiveOptions live;
  whisper::Transcription transcription;
  double since_guess = 0;
  bool is_over = false;
};

LiveTranscriber::LiveTranscriber(const Whisper& model, TranscribeOptions options,
                                 LiveOptions live) {
  if (options.batched.value_or(false))
    reject("live audio cannot be batched, as it is not there yet");
  if (!(live.pause >= 0.2) || !(live.partial_interval >= 0)) {
    reject("the pause must be 0.2 s or more and the partial interval 0 or more, not {} and {}",
           live.pause, live.partial_interval);
  }
  state_ = std::make_unique<State>(model, std::move(options), std::move(live));
}

LiveTranscriber::LiveTranscriber(LiveTranscriber&&) noexcept = default;
LiveTranscriber& LiveTranscriber::operator=(LiveTranscriber&&) noexcept = default;
LiveTranscriber::~LiveTranscriber() = default;

void LiveTranscriber::push(std::span<const float> samples) {
  State& s = *state_;
  s.use(false, [&] {
    if (s.transcription.has_enough()) return;
    s.transcription.push(samples);
    s.since_guess += static_cast<double>(samples.size()) / Whisper::sample_rate;
    if (!s.live.on_partial || s.since_guess < s.live.partial_interval) return;
    s.since_guess = 0;
    if (const std::optional<Segment> guess = s.transcription.guess()) s.live.on_partial(*guess);
  });
}

Transcript LiveTranscriber::finish() {
  Transcript transcript;
  state_->use(true, [&] { transcript = state_->transcription.finish(); });
  return transcript;
}

}  // namespace warploom
