// The methods of lists and dicts.

#include <array>

#include "base/fail.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace warploom::text::jinja {
namespace {

Value copy(const Value& subject, const Call& call) {
  call.bind({});
  return subject;
}

Value get(const Value& dict, const Call& call) {
  const List arguments = call.bind({"key", "default"});
  if (const Value* member = find_member(*dict.as<Members>(), arguments[0])) return *member;
  return call.positional.size() + call.named.size() < 2 ? None{} : arguments[1];
}

Value view(const Value& dict, const Call& call) {
  call.bind({});
  List entries;
  for (const auto& [key, value] : *dict.as<Members>()) {
    entries.push_back(call.name == "keys"     ? key
                      : call.name == "values" ? value
                                              : Value(List{key, value}, Flavour::tuple));
  }
  return entries;
}

Value count(const Value& list, const Call& call) {
  return std::int64_t{std::ranges::count(*list.as<List>(), call.bind({"value"})[0])};
}

Value index(const Value& list, const Call& call) {
  const List arguments = call.bind({"value", "start"});
  const Value rest = slice_of(list, arguments[1].integer_or(0), None{}, None{});
  const List& items = *rest.as<List>();
  const auto found = std::ranges::find(items, arguments[0]);
  if (found == items.end()) fail(ErrorKind::bad_data, "index() does not find its value");
  return list.length() - (items.end() - found);
}

constexpr auto dict_methods = std::to_array<Builtin>(
    {{"get", get}, {"keys", view}, {"values", view}, {"items", view}, {"copy", copy}});

constexpr auto list_methods =
    std::to_array<Builtin>({{"count", count}, {"index", index}, {"copy", copy}});

constexpr auto changing_methods =
    std::to_array<std::string_view>({"append", "extend", "insert", "pop", "popitem", "remove",
                                     "reverse", "sort", "clear", "update", "setdefault"});

}  // namespace

Method find_method(const Value& subject, std::string_view name) {
  if (subject.is<MarkedText>()) return find_string_method(name);
  if (subject.is<Members>()) return find_among(dict_methods, name);
  return subject.is<List>() ? find_among(list_methods, name) : nullptr;
}

Value call_method(const Value& subject, const Call& call) {
  if (const Method method = find_method(subject, call.name)) return method(subject, call);
  const Value callee = attribute_of(subject, Value::text(call.name));
  if (callee.object() != nullptr && callee.object()->call) return callee.object()->call(call);
  if (std::ranges::count(changing_methods, call.name) > 0) {
    fail(ErrorKind::bad_data, "\"{}\" would change {}, which transformers' sandbox forbids too",
         call.name, subject.describe());
  }
  fail(ErrorKind::unsupported, "the method \"{}\" of {} is not supported", call.name,
       subject.describe());
}

}  // namespace warploom::text::jinja
