#pragma once

// Language models: Llama, Mistral, Qwen2, Qwen3, Qwen3.5, Gemma 3 and Mamba2. See docs/decoder.md.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/chat.h"
#include "warploom/checkpoint.h"
#include "warploom/device.h"
#include "warploom/graph.h"
#include "warploom/ops.h"
#include "warploom/options.h"
#include "warploom/workload.h"

namespace warploom {

// ---- The pipeline ----

struct DecoderOptions {
  Precision precision = Precision::automatic;

  /// How many tokens the cache holds. 0 gives 4096, and more to a call that needs it, as far as the
  /// model's own limit.
  std::int64_t context = 0;
  Reporter reporter;

  /// The most calls that run at once; others wait. Their caches are allocated together: at the
  /// first call or, with 0, which stands for 32, when two calls first overlap.
  int batch = 0;

  /// Makes a result independent, to the bit, of other calls: none share a step or reuse a cache.
  bool reproducible = false;
};

/// A setting that is left out is the one in the model's generation_config.json.
struct GenerateOptions {
  std::optional<std::int64_t> max_tokens;
  std::optional<double> temperature;  ///< 0 is greedy search.
  std::optional<std::int64_t> top_k;  ///< 0 keeps every token.
  std::optional<double> top_p;
  std::optional<double> repetition_penalty;
  std::uint64_t seed = 0;

  /// The text ends before the first of these that it would contain.
  std::vector<std::string> stop;

  /// Gets the text as it is made, in whole UTF-8 characters. Both callbacks run on the caller's
  /// thread; an exception from one, or time spent in one, affects that call alone.
  std::function<void(std::string_view)> on_text;

  /// Asked before each run of the model, and while waiting; true ends the call with what it has.
  std::function<bool()> cancelled;
};

enum class FinishReason { end_token, stop_string, max_tokens, context_full, cancelled };

std::string_view to_string(FinishReason reason);

struct Generation {
  std::string text;  ///< Without the prompt, special tokens and any stop string.
  std::vector<TokenId> prompt_tokens;
  std::vector<TokenId> tokens;    ///< With the end token, if one came.
  std::size_t reused_tokens = 0;  ///< Of the prompt; they were in the cache already.
  FinishReason finish = FinishReason::max_tokens;
};

/// Text generation. Graphs are compiled on first use and kept. So is the cache of the last call,
/// and the next runs only on the tokens that differ: a chat passes all its messages in every turn.
/// Copies are cheap, and may be used from several threads, whose calls then share batched steps.
class Decoder {
 public:
  static constexpr std::string_view default_model = "HuggingFaceTB/SmolLM2-135M-Instruct";

  Decoder(const Checkpoint& checkpoint, const Device& device, const DecoderOptions& options = {});

  /// The assistant's next message. Throws if the model has no chat template.
  Generation chat(std::span<const ChatMessage> messages, const GenerateOptions& options = {},
                  const ChatOptions& layout = {}) const;

  /// Continues a text, in which the spellings of special tokens stand for those tokens.
  Generation complete(std::string_view text, const GenerateOptions& options = {}) const;

  /// Throws if the prompt leaves no room in the context.
  Generation generate(std::vector<TokenId> prompt, const GenerateOptions& options = {}) const;

  const Tokenizer& tokenizer() const;
  bool has_chat_template() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// ---- The network ----

struct DecoderConfig {
  /// How fast each pair of features turns, with the model's scaling applied.
  struct Rope {
    std::string scaling = "default";
    std::vector<float> frequencies;
    double magnitude = 1;  ///< Multiplies the tables.

    /// "dynamic" and "longrope" change the frequencies once a sequence is longer than this.
    std::int64_t steady_length = 0;
    double dynamic_factor = 1;
    std::vector<float> long_frequencies;
  };

  struct Layer {
    std::int64_t window = 0;  ///< How many of the latest tokens it sees; 0 for all.
    std::string rope_slot;
    bool is_recurrent = false;  ///< It has a scan in place of attention.
  };

  /// The sizes of recurrent layers. Each head's state is a matrix [key_width, value_width].
  struct Recurrent {
    enum class Kind { mamba2, gated_delta };

    Kind kind = Kind::mamba2;
    std::int64_t heads = 0;
    std::int64_t groups = 0;  ///< Consecutive heads share their queries and keys.
    std::int64_t key_width = 0;
    std::int64_t value_width = 0;
    std::int64_t conv_taps = 0;
    bool conv_bias = false;
    bool bias = false;  ///< Of the projections.
    double least_step = 0;
    std::optional<double> largest_step;
  };

  /// What transformers calls the parts whose names differ between families.
  struct Names {
    std::string body = "model";
    std::string embedding = "embed_tokens";
    std::string layer_norm = "input_layernorm";
    std::string last_norm = "norm";
  };

  /// From a transformers config.json; of a multimodal model, the text part. Throws for another kind
  /// of model, and for a setting that cannot be honoured.
  explicit DecoderConfig(const Config& config);

  /// The values of "model_type" that the constructor takes.
  static std::vector<std::string_view> model_types();

  /// Every weight of such a model, under the name that transformers gives it.
  std::map<std::string, Shape> weight_shapes() const;

  bool has_recurrent_layers() const;

  std::int64_t vocabulary = 0;
  std::int64_t width = 0;
  std::int64_t mlp_width = 0;  ///< 0 if the layers have no MLP.
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_width = 0;
  std::int64_t positions = 0;  ///< The longest sequence that the model was made for.
  std::vector<Layer> layers;

  std::map<std::string, Rope> ropes;  ///< By slot; see RopeTables.
  RopePairs rope_pairs = RopePairs::half_split;

  std::string activation;
  double epsilon = 0;
  double gain_offset = 0;  ///< Added to the gain of every norm.
  double embedding_scale = 1;
  double attention_scale = 1;
  double logit_cap = 0;  ///< If not 0, logits become cap * tanh(logit / cap).

  bool tied_embeddings = false;
  bool head_norms = false;    ///< Of each head's queries and keys.
  bool output_norms = false;  ///< Of what attention and the MLP add to the residual stream.
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool gated_attention = false;  ///< The projection of each head's queries gives a gate too.

  Recurrent recurrent;
  Names names;
};

/// The states "cache.N.key" and "cache.N.value" are [slots, kv_heads, capacity, head_width]. Graphs
/// that are given the same sizes can share their buffers. A recurrent layer has the f32 states
/// "cache.N.conv" and "cache.N.state" instead, which have slots too.
struct DecoderCaches {
  DType dtype = DType::f32;  ///< See DecoderNetwork::cache_type.
  std::int64_t slots = 1;
  std::int64_t capacity = 4096;
};

/// Which of the optional inputs a graph has.
struct DecoderInputs {
  bool attention_mask = false;     ///< [batch, keys]: false hides a token.
  std::int64_t logit_indices = 0;  ///< [batch, this many]: the only tokens that get logits.

  /// The caller supplies the RoPE tables: "rope_cos" and "rope_sin" are [this many, head_width /
  /// 2], and so are "rope_cos_SLOT" and "rope_sin_SLOT" for each named slot.
  std::int64_t rope_rows = 0;

  /// [batch]: how many of a row's tokens are not padding. Recurrent states take in only those.
  bool token_counts = false;
};

/// A model's graphs. docs/decoder.md lists their ports.
class DecoderNetwork {
 public:
  /// Finds the weights under whatever prefix they have, and checks them against the config.
  DecoderNetwork(DecoderConfig config, const Weights& weights);

  const DecoderConfig& config() const { return config_; }

  /// For CompileOptions: bf16, whose range these models need, unless the weights are f16.
  DType half_type() const;

  /// The operand type; but beside quantised weights, the automatic precision never has an f32
  /// cache.
  DType cache_type(const Device& device, Precision precision) const;

  /// Whole sequences from position 0, without a cache.
  Graph logits(std::int64_t batch, std::int64_t tokens, const DecoderInputs& inputs = {}) const;

  /// For use as a text encoder: the output "hidden_states.K" is the residual stream after K layers,
  /// for each K in `depths`. Later layers, the last norm and the head are not loaded.
  Graph hidden_states(std::int64_t batch, std::int64_t tokens,
                      const std::vector<std::int64_t>& depths,
                      const DecoderInputs& inputs = {}) const;

  Graph prefill(std::int64_t batch, std::int64_t tokens, const DecoderCaches& caches,
                const DecoderInputs& inputs = {}) const;
  Graph step(std::int64_t batch, const DecoderCaches& caches,
             const DecoderInputs& inputs = {}) const;

 private:
  DecoderConfig config_;
  Weights body_, embedding_, head_;
};

struct DecoderWorkloadSizes {
  std::int64_t prompt_tokens = 128;
  std::int64_t new_tokens = 32;    ///< In each round of "token".
  std::int64_t cached_tokens = 0;  ///< What the cache holds when a round of "token" starts.
  int batch = 1;
};

/// "prompt", into an empty cache, and "token", which runs one step and chooses the next token.
/// With a `batch` above 1, also whole chats: "one_chat", and that many threads' "chats" and
/// "sampled_chats", which draw from the whole vocabulary.
std::vector<Workload> decoder_workloads(const DecoderNetwork& network, const Device& device,
                                        Precision precision,
                                        const DecoderWorkloadSizes& sizes = {});

}  // namespace warploom
