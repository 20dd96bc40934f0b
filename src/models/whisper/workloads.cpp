#include <algorithm>
#include <random>

#include "base/fail.h"
#include "models/whisper/search.h"
#include "models/whisper/segments.h"
#include "models/whisper/session.h"

namespace warploom {
namespace whisper {
namespace {

/// About what a window of speech takes. A token costs more as the cache grows.
constexpr int typical_tokens = 100;
constexpr int prompt_tokens = 3;

/// Laid out as the real ones are, so that a benchmark needs no tokenizer. The text never ends.
Vocabulary endless_vocabulary(const WhisperConfig& config) {
  if (config.vocabulary < 8 || config.decoder.positions < prompt_tokens + 2) {
    reject("a model of {} tokens and {} positions is too small to decode with", config.vocabulary,
           config.decoder.positions);
  }
  Vocabulary v;
  v.size = static_cast<TokenId>(config.vocabulary);
  v.timestamps = std::min(static_cast<TokenId>(config.encoder.positions) + 1, v.size / 2);
  v.no_timestamps = v.size - v.timestamps - 1;
  v.start = v.no_timestamps - 1;
  v.end = v.start - 1;
  v.suppressed = {v.end};
  return v;
}

/// The pipeline's stages, on noise.
class Rehearsal {
 public:
  Rehearsal(const WhisperNetwork& network, const Device& device, Precision precision, int batch,
            int beams)
      : engine_(network, device, precision),
        session_(engine_, batch, beams),
        vocabulary_(endless_vocabulary(network.config())),
        log_mel_({.bins = static_cast<int>(network.config().mel_bins)}),
        samples_(network.config().encoder.positions * samples_per_timestamp),
        features_(DType::f32, {batch, network.config().mel_bins, network.config().mel_frames()}),
        searches_(batch) {
    std::normal_distribution<float> noise(0, 0.1F);
    for (float& sample : samples_) sample = noise(random_);
  }

  Session& session() { return session_; }

  int steps() const {
    return std::min(typical_tokens,
                    static_cast<int>(engine_.config().decoder.positions) - prompt_tokens - 1);
  }

  void log_mel() {
    auto row = features_.mutable_values<float>().begin();
    for (std::size_t window = 0; window < searches_.size(); ++window) {
      const Array features = log_mel_(samples_, engine_.config().mel_frames());
      row = std::ranges::copy(features.values<float>(), row).out;
    }
  }

  void encode() { session_.encode(features_); }

  void prefill() {
    const std::vector<TokenId> prompt(prompt_tokens, vocabulary_.start);
    session_.prefill(prompt, 0);
    searches_.front().reset();
  }

  void restart_if_done() {
    if (searches_.front() && !searches_.front()->done()) return;
    prefill();
    const SearchOptions options{.max_tokens = steps() + 1, .beams = session_.beams()};
    for (int window = 0; window < std::ssize(searches_); ++window) {
      searches_[window] = make_search(vocabulary_, options, random_);
      searches_[window]->advance(session_.opening(window).next);
    }
  }

  void next_token() {
    tokens_.clear();
    parents_.clear();
    for (const auto& search : searches_) {
      std::ranges::copy(search->tokens(), std::back_inserter(tokens_));
      std::ranges::copy(search->parents(), std::back_inserter(parents_));
    }
    const std::span<float> logits = session_.step(tokens_, parents_);
    const std::size_t share = logits.size() / searches_.size();
    for (std::size_t window = 0; window < searches_.size(); ++window) {
      searches_[window]->advance(logits.subspan(window * share, share));
    }
  }

 private:
  Engine engine_;
  Session session_;
  Vocabulary vocabulary_;
  LogMel log_mel_;
  std::mt19937_64 random_;
  std::vector<float> samples_;
  Array features_;
  std::vector<std::unique_ptr<Search>> searches_;
  std::vector<TokenId> tokens_;
  std::vector<std::int32_t> parents_;
};

}  // namespace
}  // namespace whisper

std::vector<Workload> whisper_workloads(const WhisperNetwork& network, const Device& device,
                                        Precision precision, int batch, int beam_size) {
  const auto stages =
      std::make_shared<whisper::Rehearsal>(network, device, precision, batch, beam_size);
  const auto profile = [stages](int runs) { return stages->session().profile(runs); };
  return {
      {"log_mel", [stages] { stages->log_mel(); }},
      {"encoder", [stages] { stages->encode(); }, profile},
      {"cross_kv", [stages] { stages->session().fill_cross_caches(); }, profile},
      {"prefill", [stages] { stages->prefill(); }, profile},
      {"token", [stages] { stages->next_token(); }, profile,
       [stages] { stages->restart_if_done(); }, stages->steps()},
  };
}

}  // namespace warploom
