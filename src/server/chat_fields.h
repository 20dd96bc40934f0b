#pragma once

#include "server/chat_reader.h"

namespace warploom::server {

/// Of a request to /v1/chat/completions.
Chat read_chat(const Request& request);

/// The fields by which vLLM's clients pass a chat template its variables.
void read_template_flags(const Request& request, ChatOptions& layout);

}  // namespace warploom::server
