#pragma once

#include <functional>

#include "text/tool_format.h"
#include "warploom/chat.h"

namespace warploom::text {

/// What a chat template does with tools, and with roles that do not take turns. Whatever it leaves
/// out is written into the messages.
struct ToolSupport {
  using Render = std::function<std::string(std::span<const ChatMessage>, const ChatOptions&,
                                           const ToolSupport&)>;

  /// Found by trying the template out.
  static ToolSupport probe(const ToolFormat* own_format, const Render& render);
  static const ToolSupport& of(const ChatTemplate& chat_template);

  const ToolFormat* format = &usual_tool_format();
  bool shows_system = true, shows_tools = false, shows_calls = false, shows_results = false;
  bool shows_parallel_calls = true;

  // Agents send all of these.
  bool shows_late_system = true, shows_repeated_roles = true, shows_user_after_result = true;

  // The form in which it wants a message with calls.
  bool has_arguments_as_text = false, has_none_for_empty = false;
};

}  // namespace warploom::text
