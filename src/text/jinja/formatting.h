#pragma once

#include "text/jinja/value.h"

namespace warploom::text::jinja {

/// Python's `pattern.format(...)`.
MarkedText format_braces(const MarkedText& pattern, const Call& arguments);

/// Python's `pattern % arguments`.
MarkedText format_percent(const MarkedText& pattern, const Value& arguments);

}  // namespace warploom::text::jinja
