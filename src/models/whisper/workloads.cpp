#include "models/whisper/workloads.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <random>

#include "base/fail.h"
#include "models/whisper/segments.h"
#include "models/whisper/session.h"
#include "models/whisper/transcription.h"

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
        engine_(network, frontend_.vocabulary, {}, device, precision, batch),
        session_(engine_, engine_.capacity(beams)),
        samples_(babble(window_size(network.config()), window_count(batch))),
        options_(undemanding_options(beams)) {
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

  void prefill() {
    decoders_.clear();
    for (const Sound& sound : sounds_) {
      Seat seat{sound.window, std::vector<std::int32_t>(options_.beam_size)};
      std::iota(seat.slots.begin(), seat.slots.end(), sound.window * options_.beam_size);
      decoders_.emplace_back(frontend_, options_, WindowRequest{window_, "en"})
          .begin(session_, seat);
    }
  }

  void restart_if_done() {
    if (decoders_.front().done()) prefill();
  }

  /// Every window has as many rows as another.
  void next_token() {
    rows_.clear();
    for (WindowDecoder& decoder : decoders_) decoder.add_rows(rows_);
    const std::span<const Choices> choices = session_.step(rows_, options_.beam_size);
    const std::size_t share = choices.size() / decoders_.size();
    for (std::size_t i = 0; i < decoders_.size(); ++i) {
      decoders_[i].advance(session_, choices.subspan(i * share, share));
    }
  }

  void rewind() { audio_ = AudioReader(samples_, Whisper::sample_rate, Whisper::sample_rate); }
  void transcribe() { whisper::transcribe(frontend_, scheduler_, audio_, options_, true); }

 private:
  Frontend frontend_;
  Engine engine_;
  Session session_;
  Scheduler scheduler_{engine_};
  std::vector<float> samples_;
  AudioReader audio_{{}, Whisper::sample_rate, Whisper::sample_rate};
  TranscribeOptions options_;
  Window window_;  ///< A decoder only asks for its size.
  std::vector<Sound> sounds_;
  std::vector<WindowDecoder> decoders_;
  std::vector<Row> rows_;
};

}  // namespace
}  // namespace whisper

std::vector<Workload> whisper_workloads(const WhisperNetwork& network, const Device& device,
                                        Precision precision, int batch, int beam_size) {
  if (batch < 1) reject("the batch must be at least 1, not {}", batch);
  const auto stages =
      std::make_shared<whisper::Rehearsal>(network, device, precision, batch, beam_size);
  const auto profile = [stages](int runs) { return stages->session().profile(runs); };
  return {
      {"log_mel", [stages] { stages->log_mel(); }, profile},
      {"encoder", [stages] { stages->encode(); }, profile},
      {"cross_kv", [stages] { stages->fill_cross_caches(); }, profile},
      {"prefill", [stages] { stages->prefill(); }, profile},
      {"token", [stages] { stages->next_token(); }, profile,
       [stages] { stages->restart_if_done(); }, stages->steps()},
      {.name = "transcribe",
       .run = [stages] { stages->transcribe(); },
       .prepare = [stages] { stages->rewind(); },
       .audio_seconds = stages->seconds()},
  };
}

}  // namespace warploom
