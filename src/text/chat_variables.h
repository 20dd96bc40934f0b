#pragma once

#include "text/jinja/value.h"
#include "text/tool_support.h"

namespace warploom::text {

/// What a template reads of a chat, as transformers gives it. All of the caller's text is plain.
jinja::Variables chat_variables(std::span<const ChatMessage> messages, const ChatOptions& options,
                                const ToolSupport& support);

}  // namespace warploom::text
