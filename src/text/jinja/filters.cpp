#include <algorithm>

#include "base/fail.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/work.h"

namespace warploom::text::jinja {
namespace {

std::int64_t length_of(const Value& value) {
  if (const auto* text = value.as<MarkedText>()) {
    return std::ranges::count_if(text->bytes(), [](char byte) { return (byte & 0xC0) != 0x80; });
  }
  return value.is<List>() ? std::ssize(*value.as<List>()) : std::ssize(value.items());
}

/// The call that the arguments from `first` on spell out: a name, and then its own arguments.
Call inner_call(const Call& call, std::ptrdiff_t first) {
  for (const Value& argument : call.positional) spend(step_work + argument.weight());
  for (const auto& argument : call.named) spend(step_work + argument.second.weight());
  return {std::string(call.positional[first].string().bytes()),
          List(call.positional.begin() + first + 1, call.positional.end()), call.named};
}

/// select, reject, selectattr and rejectattr.
Value keep_some(const Value& subject, const Call& call) {
  const std::ptrdiff_t skipped = call.name.ends_with("attr") ? 1 : 0;
  const std::ptrdiff_t count = std::ssize(call.positional);
  if (count < skipped) fail(ErrorKind::bad_data, "\"{}\" needs an attribute", call.name);
  List kept;
  for (const Value& item : subject.truthy() ? subject.items() : List{}) {
    const Value tested = skipped > 0 ? item_of(item, call.positional[0]) : item;
    const bool passes =
        count > skipped ? call_test(tested, inner_call(call, skipped)) : tested.truthy();
    if (passes == call.name.starts_with("select")) kept.push_back(item);
  }
  return kept;
}

Value map_attribute(const Value& subject, const Call& call) {
  if (!call.positional.empty()) {
    fail(ErrorKind::unsupported, "the filter \"map\" is supported only with attribute=");
  }
  const Value attribute = call.bind({"attribute"})[0];
  List items = subject.items();
  for (Value& item : items) item = item_of(item, attribute);
  return items;
}

std::optional<Value> filter_without_arguments(const Value& subject, std::string_view name) {
  if (name == "length" || name == "count") return length_of(subject);
  if (name == "string" || name == "safe") return to_text(subject);
  if (name == "list") return subject.items();
  if (name == "first") return item_of(subject.items(), std::int64_t{0});
  if (name == "last") return item_of(subject.items(), std::int64_t{-1});
  if (name == "reverse") return slice_of(subject, None{}, None{}, std::int64_t{-1});
  if (name == "items") return subject.is<Undefined>() ? List{} : call_method(subject, {"items"});
  return std::nullopt;
}

std::optional<bool> test_without_arguments(const Value& subject, std::string_view name) {
  if (name == "defined") return !subject.is<Undefined>();
  if (name == "undefined") return subject.is<Undefined>();
  if (name == "none") return subject.is<None>();
  if (name == "boolean") return subject.is<bool>();
  if (name == "true" || name == "false")
    return subject.is<bool>() && subject.truthy() == (name == "true");
  if (name == "integer") return subject.is<std::int64_t>();
  if (name == "number") return subject.is<std::int64_t>() || subject.is<bool>();
  if (name == "odd" || name == "even") return (subject.integer() % 2 == 0) == (name == "even");
  if (name == "string") return subject.is<MarkedText>();
  if (name == "mapping") return subject.is<Members>();
  if (name == "iterable" || name == "sequence") {
    return subject.is<List>() || subject.is<Members>() || subject.is<MarkedText>() ||
           subject.is<Undefined>();
  }
  return std::nullopt;
}

}  // namespace

Value call_filter(const Value& subject, const Call& call) {
  const std::string& name = call.name;
  if (const std::optional<Value> result = filter_without_arguments(subject, name)) {
    call.bind({});
    return *result;
  }
  if (name == "trim") return call_method(to_text(subject), {"strip", call.positional, call.named});
  if (name == "upper" || name == "lower" || name == "capitalize" || name == "replace") {
    return call_method(to_text(subject), call);
  }
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr") {
    return keep_some(subject, call);
  }
  if (name == "map") return map_attribute(subject, call);
  if (name == "join") return join(subject.items(), to_text(call.bind({"d"})[0]));
  if (name == "default" || name == "d") {
    const List arguments = call.bind({"default_value", "boolean"});
    if (arguments[1].truthy() ? subject.truthy() : !subject.is<Undefined>()) return subject;
    return arguments[0].is<Undefined>() ? Value::text("") : arguments[0];
  }
  if (name == "tojson") {
    const List arguments = call.bind({"ensure_ascii", "indent"});
    if (arguments[0].truthy()) fail(ErrorKind::unsupported, "ensure_ascii is not supported");
    const bool indents = !arguments[1].is<Undefined>() && !arguments[1].is<None>();
    return to_json(subject, indents ? std::optional(arguments[1].integer()) : std::nullopt);
  }
  fail(ErrorKind::unsupported, "the filter \"{}\" is not supported", name);
}

bool call_test(const Value& subject, const Call& call) {
  const std::string& name = call.name;
  if (const std::optional<bool> result = test_without_arguments(subject, name)) {
    call.bind({});
    return *result;
  }
  if (name == "equalto" || name == "eq" || name == "==") return subject == call.bind({"other"})[0];
  if (name == "ne" || name == "!=") return subject != call.bind({"other"})[0];
  if (name == "in") return apply_operator("in", subject, call.bind({"seq"})[0]).truthy();
  fail(ErrorKind::unsupported, "the test \"{}\" is not supported", name);
}

}  // namespace warploom::text::jinja
