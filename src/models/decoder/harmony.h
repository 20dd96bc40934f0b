#pragma once

// The format of gpt-oss. A reply is one or more messages, each with a header that names a channel:
//
//   <|start|>assistant<|channel|>analysis<|message|>...<|end|><|start|>assistant<|channel|>final...

#include <optional>
#include <span>
#include <vector>

#include "warploom/tokenizer.h"

namespace warploom::decoder {

/// Tells the parts of a reply apart.
class Harmony {
 public:
  enum class Part { header, reasoning, text };

  /// Nothing unless the prompt ends within the header of such a reply.
  static std::optional<Harmony> after(const Tokenizer& tokenizer, std::span<const TokenId> prompt);

  /// The rest of a header, after which the model answers without reasoning.
  std::vector<TokenId> to_answer() const;

  Part add(TokenId token);

 private:
  explicit Harmony(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}

  const Tokenizer* tokenizer_;
  std::optional<Part> part_;  ///< Unknown before the first token.
  std::vector<TokenId> header_;
};

}  // namespace warploom::decoder
