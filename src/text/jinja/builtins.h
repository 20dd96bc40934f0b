#pragma once

// What a template can call by name. Each of these throws for a name that it does not know.

#include <initializer_list>
#include <string>
#include <string_view>

#include "text/jinja/value.h"

namespace warploom::text::jinja {

struct Call {
  std::string name;
  List positional;
  Members named;

  /// One value for each parameter, undefined if none was passed. Throws for any other argument.
  List bind(std::initializer_list<std::string_view> parameters) const;
};

bool is_function(std::string_view name);
Value call_function(const Call& call);

Value call_method(const Value& subject, const Call& call);
Value call_filter(const Value& subject, const Call& call);
bool call_test(const Value& subject, const Call& call);

}  // namespace warploom::text::jinja
