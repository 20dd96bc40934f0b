#pragma once

// Language models: Llama, Mistral, Qwen2, Qwen3, Qwen3.5, Gemma 3 and Mamba2. See docs/decoder.md.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/chat.h"
#include "warploom/checkpoint.h"
#include "warploom/device.h"
#include "warploom/options.h"

namespace warploom {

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

/// As a seed, asks for a new one at each call. It is -1, converted.
constexpr std::uint64_t fresh_seed = ~std::uint64_t{0};

/// A setting that is left out is the model's own, from generation_config.json or GGUF's metadata.
struct GenerateOptions {
  std::optional<std::int64_t> max_tokens;  ///< -1 is no limit.
  std::optional<double> temperature;       ///< 0 is greedy search.
  std::optional<std::int64_t> top_k;       ///< 0 or -1 keeps every token.
  std::optional<double> top_p;
  std::optional<double> repetition_penalty;
  std::uint64_t seed = fresh_seed;

  /// The text ends before the first of these that it would contain. They may spell out special
  /// tokens.
  std::vector<std::string> stop;

  /// Gets the text as it is made, in whole UTF-8 characters. Both callbacks run on the caller's
  /// thread; an exception from one, or time spent in one, affects that call alone.
  std::function<void(std::string_view)> on_text;

  /// Asked before each run of the model, and while waiting; true ends the call with what it has.
  std::function<bool()> cancelled;

  std::optional<double>
      min_p;  ///< Keeps the tokens that are at least this times as likely as the first.
  std::optional<std::int64_t> min_tokens;  ///< Before an end token may come.
  std::vector<TokenId> stop_token_ids;     ///< End tokens, besides the model's.
};

enum class FinishReason { end_token, stop_string, max_tokens, context_full, cancelled };

std::string_view to_string(FinishReason reason);

struct Generation {
  std::string text;  ///< Without the prompt, special tokens and any stop string.
  std::vector<TokenId> prompt_tokens;
  std::vector<TokenId> tokens;    ///< With the end token, if one came.
  std::size_t reused_tokens = 0;  ///< Of the prompt; they were in the cache already.
  FinishReason finish = FinishReason::max_tokens;
  std::uint64_t seed = 0;  ///< The one that was used; given as the option, it repeats the draws.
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

  /// As the tokenizer does, but a text that is far too long for the context is refused at once.
  std::vector<TokenId> encode(std::string_view text, const EncodeOptions& options = {}) const;

  const Tokenizer& tokenizer() const;
  bool has_chat_template() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace warploom
