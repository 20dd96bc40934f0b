#pragma once

#include <string>
#include <vector>

#include "models/flux2/text_encoder.h"
#include "warploom/chat.h"
#include "warploom/executable.h"

namespace warploom::flux2 {

/// Lays prompts out as the text encoder saw them in training: as a chat, cut or padded to one size.
class PromptLayout {
 public:
  PromptLayout(const Checkpoint& tokenizer_files, TextFamily family);

  /// "input_ids" and "attention_mask", [prompts, prompt_tokens]. It reports a prompt that is cut.
  NamedArrays operator()(const std::vector<std::string>& prompts, const Reporter& reporter) const;

 private:
  std::vector<TokenId> tokens_of(std::string prompt) const;

  TextFamily family_;
  Tokenizer tokenizer_;
  ChatTemplate template_;
  TokenId padding_;
};

}  // namespace warploom::flux2
