#pragma once

// The fields of requests for text. Each function refuses those of its kind that it cannot honour.

#include "server/request.h"
#include "warploom/text_generator.h"

namespace warploom::server {

/// Null if it is absent, or `object` is none.
const Json& member(const Json& object, const char* key);

bool is_token_list(const Json& value);

std::vector<ChatMessage> read_messages(const Request& request);
ChatOptions read_chat_options(const Request& request);
GenerateOptions read_generate_options(const Request& request);

}  // namespace warploom::server
