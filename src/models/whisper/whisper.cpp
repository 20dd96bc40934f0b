#include "warploom/whisper.h"

#include <mutex>

#include "models/whisper/session.h"
#include "models/whisper/transcription.h"

namespace warploom {

struct Whisper::State {
  State(const Checkpoint& checkpoint, const Device& device, Precision precision)
      : frontend(checkpoint),
        engine(WhisperNetwork(frontend.config, checkpoint.weights()), device, precision) {}

  /// The session of the last call is kept, since its memory is slow to set up.
  std::unique_ptr<whisper::Session> take_session(int beams) {
    const std::scoped_lock lock(mutex);
    if (idle && idle->beams() == beams) return std::move(idle);
    idle.reset();
    return std::make_unique<whisper::Session>(engine, 1, beams);
  }

  void keep_session(std::unique_ptr<whisper::Session> session) {
    const std::scoped_lock lock(mutex);
    idle = std::move(session);
  }

  whisper::Frontend frontend;
  whisper::Engine engine;
  std::mutex mutex;
  std::unique_ptr<whisper::Session> idle;
};

Whisper::Whisper(const Checkpoint& checkpoint, const Device& device, Precision precision)
    : state_(std::make_shared<State>(checkpoint, device, precision)) {}

Transcript Whisper::transcribe(AudioReader& audio, const TranscribeOptions& options) const {
  std::unique_ptr<whisper::Session> session = state_->take_session(options.beam_size);
  Transcript transcript = whisper::transcribe(state_->frontend, *session, audio, options);
  state_->keep_session(std::move(session));
  return transcript;
}

std::vector<std::string> Whisper::languages() const {
  std::vector<std::string> codes;
  for (const auto& language : state_->frontend.vocabulary.languages) codes.push_back(language.code);
  if (codes.empty()) codes.emplace_back("en");
  return codes;
}

}  // namespace warploom
