#include "models/whisper/workloads.h"

#include <algorithm>
#include <limits>
#include <list>
#include <random>

#include "base/fail.h"
#include "models/whisper/segments.h"
#include "models/whisper/session.h"
#include "models/whisper/transcription.h"
#include "models/whisper/window_model.h"

namespace warploom {
namespace whisper {
namespace {

/// About what a window of speech takes. A token costs more as the cache grows.
constexpr int typical_tokens = 100;
constexpr int task_tokens = 2;

/// Laid out as the real ones are, so that a benchmark needs no tokenizer. The text never ends.
Vocabulary endless_vocabulary(const WhisperConfig& config) {
  if (config.vocabulary < 10 || config.decoder.positions < 4 * task_tokens) {
    reject("a model of {} tokens and {} positions is too small to decode with", config.vocabulary,
           config.decoder.positions);
  }
  Vocabulary v;
  v.size = static_cast<TokenId>(config.vocabulary);
  v.timestamps = std::min(static_cast<TokenId>(config.encoder.positions) + 1, v.size / 2);
  v.no_timestamps = v.size - v.timestamps - 1;
  v.previous = v.no_timestamps - 1;
  v.start = v.no_timestamps - 2;
  v.end = v.start - 1;
  v.suppressed = {v.end};
  return v;
}

/// Bursts of noise, which pass for syllables, with a pause just before each window would end.
std::vector<float> babble(std::int64_t window, int count) {
  std::mt19937_64 random(1);
  std::normal_distribution<float> noise(0, 0.1F);
  std::vector<float> period(window - window / 150);
  constexpr std::int64_t syllable = Whisper::sample_rate / 5;
  for (std::int64_t i = 0; i < std::ssize(period); ++i) {
    const bool in_pause = i < window / 200 || i >= std::ssize(period) - window / 200;
    period[i] = in_pause ? 0 : noise(random) * (i / syllable % 2 == 0 ? 1 : 0.05F);
  }
  std::vector<float> samples;
  for (int i = 0; i < count; ++i) samples.insert(samples.end(), period.begin(), period.end());
  return samples;
}

/// Enough for a whole lane in every place of the batch.
int window_count(int batch) { return batch == 1 ? 1 : opening_windows + batch * windows_per_lane; }

/// Whatever made-up weights write is accepted, and prompts the next window. Their timestamps would
/// have audio heard twice, and cost the device nothing more.
TranscribeOptions undemanding_options(int beams) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return {.task = WhisperTask::transcribe,
          .beam_size = beams,
          .timestamps = false,
          .temperatures = {0},
          .max_compression_ratio = infinity,
          .min_logprob = -infinity,
          .no_speech_threshold = infinity,
          .batched = true};
}

/// The pipeline and its stages, on noise.
class Rehearsal {
 public:
  Rehearsal(const WhisperNetwork& network, const Device& device, Precision precision, int batch,
            int beams)
      : frontend_(network.config(), endless_vocabulary(network.config()),
                  std::min<std::int64_t>(typical_tokens,
                                         network.config().decoder.positions - task_tokens)),
        session_(network, frontend_.vocabulary, {}, device, precision, batch),
        samples_(babble(window_size(network.config()), window_count(batch))),
        options_(undemanding_options(beams)) {
    check_beams(beams);
    const std::size_t size = samples_.size() / window_count(batch);
    window_.samples.resize(size);
    for (int window = 0; window < batch; ++window) {
      sounds_.push_back({std::span(samples_).subspan(window * size, size), window});
    }
  }

  Session& session() { return session_; }
  int steps() const { return static_cast<int>(frontend_.max_tokens); }
  double seconds() const { return static_cast<double>(samples_.size()) / Whisper::sample_rate; }

  void log_mel() { session_.extract_features(sounds_); }
  void encode() { session_.encode(std::ssize(sounds_)); }
  void fill_cross_caches() { session_.fill_cross_caches(sounds_); }

  /// As far as the first token.
  void prefill() {
    if (!scheduler_) scheduler_.emplace(model_);
    for (WindowDecoder& decoder : decoders_) scheduler_->remove(decoder);
    decoders_.clear();
    for (const Sound& sound : sounds_) {
      WindowDecoder& decoder =
          decoders_.emplace_back(frontend_, options_, WindowRequest{window_, "en"});
      decoder.begin(session_, {sound.window});
      scheduler_->add(decoder);
    }
    while (length() <= task_tokens) next_token();
  }

  void restart_if_done() {
    if (decoders_.back().is_done()) prefill();
  }

  void next_token() {
    const WindowDecoder& last = decoders_.back();
    for (const std::int64_t before = length(); length() == before && !last.is_over();)
      scheduler_->advance();
    if (last.error) std::rethrow_exception(last.error);
  }

  void rewind() {
    audio_ = AudioReader(samples_, Whisper::sample_rate, Whisper::sample_rate);
    if (engine_) return;
    scheduler_.reset();
    session_.runner().reset();
    engine_.emplace(model_);
  }
  void transcribe() { whisper::transcribe(frontend_, *engine_, audio_, options_, true); }

 private:
  std::int64_t length() { return decoders_.back().sequences().front().size(); }

  Frontend frontend_;
  Session session_;
  WindowModel model_{session_};
  std::vector<float> samples_;
  AudioReader audio_{{}, Whisper::sample_rate, Whisper::sample_rate};
  TranscribeOptions options_;
  Window window_;  ///< A decoder only asks for its size.
  std::vector<Sound> sounds_;
  std::list<WindowDecoder> decoders_;

  // One of these two at a time.
  std::optional<generate::Scheduler> scheduler_;
  std::optional<generate::Engine> engine_;
};

}  // namespace
}  // namespace whisper

std::vector<Workload> whisper_workloads(const WhisperNetwork& network, const Device& device,
                                        Precision precision, int batch, int beam_size) {
  if (batch < 1) reject("the batch must be at least 1, not {}", batch);
  const auto stages =
      std::make_shared<whisper::Rehearsal>(network, device, precision, batch, beam_size);
  const auto profile = [stages](int runs) { return stages->session().profile(runs); };
  const auto profile_step = [stages](int runs) { return stages->session().runner().profile(runs); };
  return {
      {"log_mel", [stages] { stages->log_mel(); }, profile},
      {"encoder", [stages] { stages->encode(); }, profile},
      {"cross_kv", [stages] { stages->fill_cross_caches(); }, profile},
      {"prefill", [stages] { stages->prefill(); }, profile_step},
      {"token", [stages] { stages->next_token(); }, profile_step,
       [stages] { stages->restart_if_done(); }, stages->steps() - 1},
      {.name = "transcribe",
       .run = [stages] { stages->transcribe(); },
       .prepare = [stages] { stages->rewind(); },
       .audio_seconds = stages->seconds()},
  };
}

}  // namespace warploom
