#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace warploom::text::jinja {

/// Refuses an unknown statement by name. An unknown filter, test or method is an error only when it
/// is reached, so a template may use more in branches that a plain chat never takes.
Body parse(std::string_view source, std::string_view origin);

}  // namespace warploom::text::jinja
