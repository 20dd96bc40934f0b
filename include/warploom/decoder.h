#pragma once

// Language models. docs/guides/generate.md lists the families.

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "warploom/text_generator.h"

namespace warploom {

struct DecoderOptions {
  Precision precision = Precision::automatic;

  /// The most tokens that a prompt and its reply may have. 0 is the model's own limit.
  std::int64_t context = 0;
  Reporter reporter;

  /// The most calls that run at once; others wait. 0 is 32 on the CPU, and 256 on a GPU.
  int batch = 0;

  /// Makes a result independent, to the bit, of other calls: none share a step or reuse a cache.
  bool reproducible = false;

  TokenLoopOptions token_loop;

  /// The image encoder: an mmproj file, or a checkpoint of the whole model. Without it, the model
  /// has its own, or the one that Checkpoint::mmproj finds when the first image comes.
  std::optional<Checkpoint> mmproj{};
};

/// Text generation. Graphs are compiled on first use and kept. So are the caches of recent
/// calls, and the next runs only on the tokens that differ: a chat passes all its messages in every
/// turn. Copies are cheap, and may be used from several threads, whose calls then share batched
/// steps.
class Decoder {
 public:
  static constexpr std::string_view default_model = "Qwen/Qwen3-4B-Instruct-2507";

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

  /// The prompt that `chat` would give the model.
  std::vector<TokenId> encode_chat(std::span<const ChatMessage> messages,
                                   const ChatOptions& layout = {}) const;

  const Tokenizer& tokenizer() const;
  bool has_chat_template() const;
  GeneratorLoad load() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace warploom
