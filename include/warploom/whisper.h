#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/audio.h"
#include "warploom/checkpoint.h"
#include "warploom/device.h"
#include "warploom/graph.h"
#include "warploom/options.h"
#include "warploom/transcript.h"
#include "warploom/workload.h"

namespace warploom {

namespace whisper {
struct Graphs;
}

// ---- The pipeline ----

/// A flag that is on until it is set, and that knows whether it was.
struct DefaultOn {
  DefaultOn() = default;
  DefaultOn(bool value) : value(value), given(true) {}
  operator bool() const { return value; }

  bool value = true;
  bool given = false;
};

enum class WhisperTask {
  transcribe,
  translate,  ///< Into English.
};

struct TranscribeOptions {
  std::string language;  ///< A code or an English name, such as "de"; empty to detect it.
  WhisperTask task = WhisperTask::transcribe;
  int beam_size = 1;       ///< At temperature 0; 1 is greedy search.
  bool timestamps = true;  ///< Without them, each window is one segment.

  /// Needs windows that are decoded in turn. Setting it to true therefore turns `batched` off.
  DefaultOn condition_on_previous_text;

  /// Tried in turn on each window, until a result passes the next two checks.
  std::vector<double> temperatures = {0, 0.2, 0.4, 0.6, 0.8, 1};
  double max_compression_ratio = 2.4;  ///< Text that compresses better than this is a loop.
  double min_logprob = -1;             ///< For the mean over the tokens.

  /// A window is silent if its no-speech probability is above this and it misses `min_logprob`.
  double no_speech_threshold = 0.6;
  std::uint64_t seed = 0;

  /// These run on the caller's thread, and progress at least every 0.1 s while the model works.
  /// An exception from one ends that call alone.
  std::function<void(const Segment&)> on_segment;
  Reporter reporter;

  bool word_timestamps = false;
  std::string initial_prompt;  ///< Stands for the previous text wherever there is none.
  std::string hotwords;        ///< Names and terms that every window is prompted with.

  /// The part to transcribe, in seconds. Times still count from the start of the audio.
  double start = 0;
  double end = std::numeric_limits<double>::infinity();

  /// Only speech reaches the model. Empty to let it hear everything.
  std::optional<VoiceDetector> voice = VoiceDetector();

  /// Cuts the audio at pauses, and decodes the pieces side by side. By default, on a GPU.
  std::optional<bool> batched;
};

/// Speech to text. Graphs are compiled on first use and kept. Copies are cheap, and may be used
/// from several threads, whose windows then run in one batch.
class Whisper {
 public:
  static constexpr std::string_view default_model = "openai/whisper-small";
  static constexpr int sample_rate = 16000;

  /// `batch` is the most windows that run at once; 0 chooses by the device and its memory.
  Whisper(const Checkpoint& checkpoint, const Device& device,
          Precision precision = Precision::automatic, int batch = 0);

  /// Reads `audio`, which must be at `sample_rate`, a few windows ahead of the model.
  Transcript transcribe(AudioReader& audio, const TranscribeOptions& options = {}) const;

  /// The codes of the languages that the model knows.
  std::vector<std::string> languages() const;

 private:
  friend class LiveTranscriber;

  struct State;
  std::shared_ptr<State> state_;
};

struct LiveOptions {
  double pause = 0.8;  ///< Seconds without speech that make the text before them final.

  /// Gets a guess at the speech that is not final yet, which replaces the guess before it.
  std::function<void(const Segment&)> on_partial;
  double partial_interval = 1;  ///< The least audio between two guesses, in seconds.
};

/// Transcribes audio as it arrives; final results go to `on_segment`. For one thread at a time.
/// It cannot be used after `finish`, or after a call has thrown.
class LiveTranscriber {
 public:
  explicit LiveTranscriber(const Whisper& model, TranscribeOptions options = {},
                           LiveOptions live = {});
  LiveTranscriber(LiveTranscriber&&) noexcept;
  LiveTranscriber& operator=(LiveTranscriber&&) noexcept;
  ~LiveTranscriber();

  /// Takes mono samples at Whisper::sample_rate, and returns when their results are delivered. It
  /// makes at most one guess, so a caller that has fallen behind catches up by pushing all it has.
  void push(std::span<const float> samples);

  /// Makes the rest final.
  Transcript finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// ---- The network ----

struct WhisperConfig {
  struct Stack {
    std::int64_t layers = 0;
    std::int64_t heads = 0;
    std::int64_t mlp_width = 0;
    std::int64_t positions = 0;
  };

  /// From a transformers config.json. Throws if it describes another kind of model.
  explicit WhisperConfig(const Config& config);

  /// The mel frames of a whole window; the encoder has one position for every two.
  std::int64_t mel_frames() const { return 2 * encoder.positions; }

  /// Every weight of such a model, under the name that transformers gives it.
  std::map<std::string, Shape> weight_shapes() const;

  std::int64_t width = 0;
  std::int64_t mel_bins = 0;
  std::int64_t vocabulary = 0;
  Stack encoder, decoder;
  std::string activation;
  bool tied_embeddings = true;
};

/// The sizes of the states. Graphs that are given the same sizes can share their buffers.
struct WhisperCaches {
  DType dtype = DType::f32;  ///< See operand_type.
  std::int64_t slots = 1;    ///< "self.N.key" and "self.N.value" are [slots, heads, capacity, d].
  std::int64_t capacity = 448;
  std::int64_t cross_slots = 1;  ///< "cross.N.key" and so on are [cross_slots, heads, frames, d].
  std::int64_t frames = 1500;
};

/// Which of the optional inputs `prefill` and `step` have.
struct WhisperInputs {
  bool encoder_hidden_states = false;  ///< Fills the cross caches first, as `cross_kv` does.
  bool key_mask = false;               ///< [batch, capacity]: false hides a cached token.
  bool key_slots = false;              ///< [batch, capacity]: the slot of each cached token.
  std::int64_t logit_indices = 0;      ///< [batch, this many]: the only tokens that get logits.
};

/// Whisper's five graphs. docs/whisper.md lists their ports.
class WhisperNetwork {
 public:
  /// Finds the weights under whatever prefix they have, and checks them against the config.
  WhisperNetwork(WhisperConfig config, const Weights& weights);

  const WhisperConfig& config() const { return config_; }

  Graph encoder(std::int64_t batch, std::int64_t mel_frames) const;
  Graph decoder(std::int64_t batch, std::int64_t tokens, std::int64_t frames) const;
  Graph cross_kv(std::int64_t batch, const WhisperCaches& caches) const;
  Graph prefill(std::int64_t batch, std::int64_t tokens, const WhisperCaches& caches,
                const WhisperInputs& inputs = {}) const;
  Graph step(std::int64_t batch, const WhisperCaches& caches,
             const WhisperInputs& inputs = {}) const;

 private:
  friend struct whisper::Graphs;

  WhisperConfig config_;
  Weights body_, embedding_, projection_;
};

/// "log_mel", "encoder", "cross_kv", "prefill" and "token", for `batch` windows at once; then
/// "transcribe", the whole pipeline on that many windows of 100 tokens.
std::vector<Workload> whisper_workloads(const WhisperNetwork& network, const Device& device,
                                        Precision precision, int batch = 1, int beam_size = 1);

}  // namespace warploom
