#pragma once

#include <optional>
#include <string>

#include "warploom/checkpoint.h"

namespace warploom::text {

struct ChatSource {
  std::string text;
  std::string origin;
};

/// The checkpoint's chat template; of several, the one named "default".
std::optional<ChatSource> find_chat_source(const Checkpoint& checkpoint);

}  // namespace warploom::text
