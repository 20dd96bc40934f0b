#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace warploom::text::jinja {

/// What the template prints. An error names `origin` and the line. The work is limited, so a
/// template that would run for ever throws too.
MarkedText evaluate(const Body& body, Variables variables, std::string_view origin);

}  // namespace warploom::text::jinja
