#include "models/flux2/prompts.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/fail.h"
#include "base/utf8.h"
#include "models/common/long_text.h"
#include "text/pattern.h"
#include "text/vocabulary_files.h"

namespace warploom::flux2 {
namespace {

// The models were trained with exactly these, down to the line break in mid-sentence.
constexpr std::string_view qwen_template =
    "{{ '<|im_start|>user\\n' + messages[0].content + '<|im_end|>\\n"
    "<|im_start|>assistant\\n<think>\\n\\n</think>\\n\\n' }}";
constexpr std::string_view mistral_template =
    "<s>[SYSTEM_PROMPT]You are an AI that reasons about image descriptions. You give structured "
    "responses focusing on object relationships, object\nattribution and actions without "
    "speculation.[/SYSTEM_PROMPT][INST]{{ messages[0].content }}[/INST]";

/// Mistral's releases come with several templates, of which some add a system prompt of their own.
ChatTemplate template_of(const Checkpoint& files, TextFamily family) {
  if (family == TextFamily::mistral) return ChatTemplate::parse(mistral_template);
  return ChatTemplate::find(files).value_or(ChatTemplate::parse(qwen_template));
}

/// The denoiser sees the padding. Makers of GGUF files change it, so theirs is not asked for.
TokenId padding_of(const Checkpoint& files, const Tokenizer& tokenizer, TextFamily family) {
  const text::TokenRoles roles = files.gguf() ? text::TokenRoles() : text::read_token_roles(files);
  if (const auto role = roles.find("pad_token"); role != roles.end()) {
    return tokenizer.id(role->second);
  }
  return tokenizer.id(family == TextFamily::qwen ? "<|endoftext|>" : "<pad>");
}

}  // namespace

PromptLayout::PromptLayout(const Checkpoint& tokenizer_files, TextFamily family)
    : family_(family),
      tokenizer_(tokenizer_files),
      template_(template_of(tokenizer_files, family)),
      padding_(padding_of(tokenizer_files, tokenizer_, family)) {}

std::vector<TokenId> PromptLayout::tokens_of(std::string prompt) const {
  if (!is_utf8(prompt)) reject("the prompt is not valid UTF-8");
  if (family_ == TextFamily::mistral) {
    constexpr std::string_view mark = "[IMG]";
    prompt = text::Pattern::literal(mark).replace(prompt, "");
  }
  prompt.resize(ample_start(tokenizer_, prompt, prompt_tokens).size());
  const ChatMessage message{"user", std::move(prompt)};
  return template_.encode(tokenizer_, {&message, 1}, {.flags = {{"enable_thinking", false}}});
}

NamedArrays PromptLayout::operator()(const std::vector<std::string>& prompts,
                                     const Reporter& reporter) const {
  const Shape shape = {std::ssize(prompts), prompt_tokens};
  Array ids(shape, std::vector(element_count(shape), padding_)), mask(DType::boolean, shape);
  for (std::int64_t row = 0; row < shape[0]; ++row) {
    const std::vector<TokenId> tokens = tokens_of(prompts[row]);
    const std::int64_t length = std::min<std::int64_t>(std::ssize(tokens), prompt_tokens);
    if (length < std::ssize(tokens)) {
      reporter.warn(
          fmt::format("the prompt makes at least {} tokens, and the model reads only the first {}",
                      tokens.size(), length));
    }
    const std::int64_t first =
        row * prompt_tokens + (family_ == TextFamily::mistral ? prompt_tokens - length : 0);
    std::copy_n(tokens.begin(), length, ids.mutable_values<TokenId>().begin() + first);
    std::fill_n(mask.mutable_values<bool>().begin() + first, length, true);
  }
  return {{"input_ids", ids}, {"attention_mask", mask}};
}

}  // namespace warploom::flux2
