#pragma once

// The fields of requests for text. Each function refuses those of its kind that it cannot honour.

#include "server/request.h"
#include "warploom/text_generator.h"

namespace warploom::server {

/// Null if it is absent, or `object` is none.
const Json& member(const Json& object, const char* key);

bool is_token_list(const Json& value);

/// The settings of sampling, under the names that any route has for them.
GenerateOptions read_generate_options(const Request& request);

}  // namespace warploom::server
