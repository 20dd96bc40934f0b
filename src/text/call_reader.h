#pragma once

#include <optional>
#include <span>

#include "text/tool_format.h"
#include "warploom/chat.h"

namespace warploom::text {

struct CallsRead {
  std::vector<ToolCall> calls;  ///< With no ids.
  std::size_t bytes = 0;        ///< That they took.
};

/// The call or the list of calls at the start of `text`, which follows a trigger. Nothing if it is
/// malformed or not whole; more text never changes what has been read. In harmony, `text` is the
/// recipient and then the content.
std::optional<CallsRead> read_calls(const ToolFormat& format, std::string_view text,
                                    std::span<const Tool> tools);

bool is_tool_name(std::string_view name);

}  // namespace warploom::text
