#pragma once

// The task of continuing a text or a chat.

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
#include "warploom/error.h"
#include "warploom/generator_load.h"
#include "warploom/tasks.h"

namespace warploom {

/// As a seed, asks for a new one at each call. It is -1, converted.
constexpr std::uint64_t fresh_seed = ~std::uint64_t{0};

struct Logprob {
  TokenId token = 0;
  float logprob = 0;
};

/// The model's own log-probabilities at one place, before any rule or setting of sampling.
struct TokenLogprobs {
  float logprob = 0;         ///< Of the token that was chosen.
  std::vector<Logprob> top;  ///< The likeliest first.
};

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

  /// Asked before each token, and while waiting; true ends the call with what it has.
  std::function<bool()> cancelled;

  std::optional<double>
      min_p;  ///< Keeps the tokens that are at least this times as likely as the first.
  std::optional<std::int64_t> min_tokens;  ///< Before an end token may come.
  std::vector<TokenId> stop_token_ids;     ///< End tokens, besides the model's.

  /// Taken from a token's logit once if the reply has it, and for each time that it has it.
  double presence_penalty = 0, frequency_penalty = 0;
  std::map<TokenId, double> logit_bias;  ///< Added to those tokens' logits.

  /// Asks for Generation::logprobs, with this many alternatives to each token: 0 to 20.
  std::optional<int> logprobs;

  /// At most one of these, which the whole answer then matches, unless it is cut short. A grammar
  /// is in GBNF, and starts at its rule "root".
  std::optional<std::string> json_schema, regex, grammar;

  /// As `on_text`, for Generation::reasoning.
  std::function<void(std::string_view)> on_reasoning;

  /// Gets each of Generation::tool_calls as soon as it is whole.
  std::function<void(const ToolCall&)> on_tool_call;

  /// Gets each token but an end token, before its text. Its log-probabilities need `logprobs`.
  std::function<void(TokenId, const TokenLogprobs&)> on_token;
};

/// `tool_calls` is that of a reply that has calls and was not cut short.
enum class FinishReason { end_token, stop_string, max_tokens, context_full, cancelled, tool_calls };

/// What a call throws if its prompt leaves no room for a reply.
class ContextFull : public Error {
 public:
  explicit ContextFull(const std::string& message) : Error(ErrorKind::invalid_argument, message) {}
};

std::string_view to_string(FinishReason reason);

struct Generation {
  std::string text;  ///< Without the prompt, special tokens and any stop string.
  std::vector<TokenId> prompt_tokens;
  std::vector<TokenId> tokens;    ///< With the end token, if one came.
  std::size_t reused_tokens = 0;  ///< Of the prompt; they were in the cache already.
  FinishReason finish = FinishReason::max_tokens;
  std::uint64_t seed = 0;  ///< The one that was used; given as the option, it repeats the draws.
  std::vector<TokenLogprobs> logprobs;  ///< For each of `tokens`, if they were asked for.
  std::size_t drafted_tokens = 0, accepted_tokens = 0;  ///< The guesses, and those that were right.

  std::string reasoning;             ///< What a chat's model thought before its answer.
  std::size_t reasoning_tokens = 0;  ///< Of `tokens`.
  std::vector<ToolCall> tool_calls;
  std::string stop_string;  ///< The one that ended it, if one did.
};

/// May be used from several threads.
class TextGenerator {
 public:
  virtual ~TextGenerator() = default;

  /// The assistant's next message. Throws if the model has no chat template.
  virtual Generation chat(std::span<const ChatMessage> messages, const GenerateOptions& options,
                          const ChatOptions& layout) const = 0;

  /// Continues a text, in which the spellings of special tokens stand for those tokens.
  virtual Generation complete(std::string_view text, const GenerateOptions& options) const = 0;
  virtual Generation generate(std::vector<TokenId> prompt,
                              const GenerateOptions& options) const = 0;

  /// As the tokenizer does, but it may refuse a text that is far too long for the context.
  virtual std::vector<TokenId> encode(std::string_view text,
                                      const EncodeOptions& options) const = 0;

  /// The prompt that `chat` would give the model.
  virtual std::vector<TokenId> encode_chat(std::span<const ChatMessage> messages,
                                           const ChatOptions& layout) const = 0;

  virtual const Tokenizer& tokenizer() const = 0;
  virtual bool has_chat_template() const = 0;
  virtual GeneratorLoad load() const = 0;
};

/// For any kind of model that has this task.
std::shared_ptr<TextGenerator> open_text_generator(const Checkpoint& checkpoint,
                                                   const Device& device,
                                                   const ModelOptions& options = {});

}  // namespace warploom
