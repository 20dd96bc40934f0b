#pragma once

// What a template can call by name.

#include <algorithm>
#include <span>
#include <string_view>

#include "text/jinja/value.h"

namespace warploom::text::jinja {

/// Also a filter or a test.
using Method = Value (*)(const Value& subject, const Call& call);

struct Builtin {
  std::string_view name;
  Method method;
};

/// This and the other `find_` functions give null for a name that they do not know.
inline Method find_among(std::span<const Builtin> builtins, std::string_view name) {
  const auto found = std::ranges::find(builtins, name, &Builtin::name);
  return found != builtins.end() ? found->method : nullptr;
}

Method find_method(const Value& subject, std::string_view name);
Method find_string_method(std::string_view name);
Method find_filter(std::string_view name);
Method find_sequence_filter(std::string_view name);
Method find_test(std::string_view name);

/// These throw for a name that they do not know.
Value call_method(const Value& subject, const Call& call);
Value call_filter(const Value& subject, const Call& call);
bool call_test(const Value& subject, const Call& call);

/// `range`, `namespace` and the like.
Variables global_functions();

}  // namespace warploom::text::jinja
