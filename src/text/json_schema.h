#pragma once

#include <string>
#include <string_view>

namespace warploom::text {

/// A JSON schema, rewritten so that the grammar made of it allows only what it does. Throws, and
/// names the place, for a keyword that a grammar would pass over.
std::string enforceable_schema(std::string_view source);

}  // namespace warploom::text
