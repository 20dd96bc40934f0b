#include "text/reply_format.h"

#include <algorithm>

#include "base/parse.h"
#include "text/tool_support.h"

namespace warploom::text {
namespace {

struct ReasoningMarks {
  std::string_view opener, closer;
};

constexpr auto reasoning_marks = std::to_array<ReasoningMarks>({
    {"<think>", "</think>"},
    {"[THINK]", "[/THINK]"},
    {"<|channel>thought", "<channel|>"},
});

}  // namespace

ReplyFormat ReplyFormat::after_text(const Tokenizer& tokenizer, std::span<const TokenId> prompt) {
  if (!tokenizer.find("<|channel|>") || !tokenizer.find("<|message|>")) return {};
  const std::vector<TokenId> opening =
      tokenizer.encode("<|start|>assistant", {.match_special = true});
  if (prompt.size() < opening.size() || !std::ranges::equal(prompt.last(opening.size()), opening)) {
    return {};
  }
  return {.start = Start::either,
          .reasoning_opener = "<|channel|>analysis<|message|>",
          .reasoning_closer = "<|end|>",
          .is_harmony = true};
}

ReplyFormat ReplyFormat::after_chat(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                                    const ChatTemplate& chat_template, const ChatOptions& options) {
  constexpr std::size_t longest_opener = 24;
  ReplyFormat format = after_text(tokenizer, prompt);
  const std::string end = tokenizer.decode(prompt.last(std::min(prompt.size(), longest_opener)));
  for (const auto& [opener, closer] : reasoning_marks) {
    const bool is_open = trim(end).ends_with(opener);
    if (format.start != Start::answer || !(is_open || tokenizer.find(closer))) continue;
    if (trim(end).ends_with(closer)) break;
    format = {is_open ? Start::reasoning : Start::either, opener, closer};
  }
  if (options.tools.empty() || options.tool_choice == ToolChoice::none) return format;

  format.calls = format.is_harmony ? &harmony_tool_format() : ToolSupport::of(chat_template).format;
  const auto named = std::ranges::find(options.tools, options.tool_name, &Tool::name);
  const bool is_named = named != options.tools.end();
  format.tools = is_named ? std::span(&*named, 1) : std::span(options.tools);
  format.needs_call = is_named || options.tool_choice == ToolChoice::required;
  format.has_one_call = is_named || !options.parallel_tool_calls;
  return format;
}

}  // namespace warploom::text
