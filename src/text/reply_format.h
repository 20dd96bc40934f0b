#pragma once

#include <span>

#include "text/tool_format.h"
#include "warploom/chat.h"

namespace warploom::text {

/// What one reply may have besides its answer. As it is made, there is nothing.
struct ReplyFormat {
  enum class Start { answer, either, reasoning };

  /// Only a prompt that ends within a header of gpt-oss's harmony format has one.
  static ReplyFormat after_text(const Tokenizer& tokenizer, std::span<const TokenId> prompt);

  /// `options` must outlive it.
  static ReplyFormat after_chat(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                                const ChatTemplate& chat_template, const ChatOptions& options);

  Start start = Start::answer;
  std::string_view reasoning_opener, reasoning_closer;

  /// A reply is then messages, each with a header that names its channel:
  ///
  ///     <|channel|>analysis<|message|>...<|end|><|start|>assistant<|channel|>final<|message|>...
  bool is_harmony = false;

  const ToolFormat* calls = nullptr;  ///< Null if no tool may be called.
  std::span<const Tool> tools;        ///< Those that may.
  bool needs_call = false, has_one_call = false;
};

}  // namespace warploom::text
