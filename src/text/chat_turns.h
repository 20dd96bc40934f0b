#pragma once

#include <optional>

#include "text/marked_text.h"
#include "text/tool_support.h"

namespace warploom::text {

/// A message as a template gets it.
struct Turn {
  void append(const MarkedText& text);

  std::string role;
  std::vector<std::optional<MarkedText>> parts;  ///< An image has no text.
  std::vector<ToolCall> calls{};
  std::string reasoning{};
  std::string call_id{}, tool_name{};  ///< Of a result.
};

/// Has no calls, and after any system message the user begins, and no role follows itself.
bool is_plain_dialogue(std::span<const ChatMessage> messages);

/// Checks the messages, and rewrites the tools and the order of roles that the template would not
/// show.
/// `definitions` are the tools on offer, each as a line of JSON.
std::vector<Turn> turns_of(std::span<const ChatMessage> messages,
                           std::span<const std::string> definitions, const ToolSupport& support);

}  // namespace warploom::text
