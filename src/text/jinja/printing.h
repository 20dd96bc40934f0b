#pragma once

// Values as text, spelled as Python spells them.

#include <optional>
#include <string>

#include "text/jinja/value.h"

namespace warploom::text::jinja {

/// As `{{ value }}` prints it.
MarkedText to_text(const Value& value);

/// As a list prints its items.
MarkedText to_repr(const Value& value);

/// With HTML's entities, unless the value is markup already.
MarkedText to_escaped(const Value& value);

/// The options of Python's json.dumps.
struct JsonStyle {
  std::optional<std::string> indent;
  std::string item_separator = ", ", key_separator = ": ";
  bool ascii_only = false;
  bool sorts_keys = false;
};

MarkedText to_json(const Value& value, const JsonStyle& style);

}  // namespace warploom::text::jinja
