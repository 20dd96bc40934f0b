// The filters of lists and dicts.

#include <array>
#include <random>

#include "base/fail.h"
#include "base/parse.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/work.h"

namespace warploom::text::jinja {
namespace {

/// `path` is a key, or keys with dots between them. If it is absent, the result is the item.
Value part_at(Value item, const Value& path, const Value& fallback = {}) {
  spend(step_work);
  if (path.is_absent()) return item;
  for (const Value& step : path.is<MarkedText>()
                               ? call_method(path, {"split", {Value::text(".")}}).items()
                               : List{path}) {
    const auto index = step.is<MarkedText>() ? parse_count(step.string().bytes()) : std::nullopt;
    item = item_of(item, index ? *index : step);
    if (item.is<Undefined>() && !fallback.is_absent()) item = fallback;
  }
  return item;
}

Value folded(const Value& key, const Value& case_sensitive) {
  return key.is<MarkedText>() && !case_sensitive.truthy() ? call_method(key, {"lower"}) : key;
}

/// Pairs of a key and an item, in the order of the keys.
template <typename KeyOf>
Members sorted_by(const List& items, bool reverses, const KeyOf& key_of) {
  Members pairs;
  for (const Value& item : items) pairs.emplace_back(key_of(item), item);
  std::ranges::stable_sort(pairs, [&](const auto& left, const auto& right) {
    spend(item_work);
    const std::partial_ordering order = compare(left.first, right.first);
    return reverses ? std::is_gt(order) : std::is_lt(order);
  });
  return pairs;
}

List items_of(const Members& pairs) {
  List items;
  for (const auto& pair : pairs) items.push_back(pair.second);
  return items;
}

/// The call that the arguments from `first` on spell out: a name, and then its own arguments.
Call inner_call(const Call& call, std::ptrdiff_t first) {
  return {std::string(to_text(call.positional[first]).bytes()),
          List(call.positional.begin() + first + 1, call.positional.end()), call.named};
}

Value length(const Value& subject, const Call& call) {
  call.bind({});
  return subject.length();
}

Value list(const Value& subject, const Call& call) {
  call.bind({});
  return subject.items();
}

Value pick(const Value& subject, const Call& call) {
  call.bind({});
  const Value items = subject.is<List>() || subject.is<MarkedText>() ? subject : subject.items();
  if (items.length() == 0) return Undefined{call.name};
  if (call.name != "random") return item_of(items, std::int64_t{call.name == "first" ? 0 : -1});
  spend(64 * step_work);
  return item_of(items, std::int64_t{std::random_device()()} % items.length());
}

Value reverse(const Value& subject, const Call& call) {
  call.bind({});
  if (subject.is<MarkedText>()) return slice_of(subject, None{}, None{}, std::int64_t{-1});
  List items = subject.items();
  std::ranges::reverse(items);
  return {std::move(items), Flavour::iterator};
}

Value pairs(const Value& subject, const Call& call) {
  call.bind({});
  return {subject.is<Undefined>() ? List{} : call_method(subject, {"items"}).items(),
          Flavour::iterator};
}

Value join_items(const Value& subject, const Call& call) {
  const List arguments = call.bind({"d", "attribute"});
  List items = subject.items();
  for (Value& item : items) item = part_at(item, arguments[1]);
  return join(items, to_text(arguments[0]));
}

/// select, reject, selectattr and rejectattr.
Value keep_some(const Value& subject, const Call& call) {
  const std::ptrdiff_t skipped = call.name.ends_with("attr") ? 1 : 0;
  const std::ptrdiff_t count = std::ssize(call.positional);
  if (count < skipped) fail(ErrorKind::bad_data, "\"{}\" needs an attribute", call.name);
  const Call test = count > skipped ? inner_call(call, skipped) : Call();
  List kept;
  for (const Value& item : subject.truthy() ? subject.items() : List{}) {
    const Value tested = part_at(item, skipped > 0 ? call.positional[0] : Value());
    const bool passes = count > skipped ? call_test(tested, test) : tested.truthy();
    if (passes == call.name.starts_with("select")) kept.push_back(item);
  }
  return {std::move(kept), Flavour::iterator};
}

Value map(const Value& subject, const Call& call) {
  List items = subject.truthy() ? subject.items() : List{};
  if (call.positional.empty()) {
    const List arguments = call.bind({"attribute", "default"});
    for (Value& item : items) item = part_at(item, arguments[0], arguments[1]);
    return {std::move(items), Flavour::iterator};
  }
  // A character is a text again, so a chain of maps could go on as long as the arguments do.
  constexpr std::size_t most_arguments = 16;
  if (call.positional.size() + call.named.size() > most_arguments) {
    fail(ErrorKind::bad_data, "\"map\" takes at most {} arguments", most_arguments);
  }
  const Call filter = inner_call(call, 0);
  for (Value& item : items) {
    spend(step_work);
    item = call_filter(item, filter);
  }
  return {std::move(items), Flavour::iterator};
}

Value sort(const Value& subject, const Call& call) {
  const List arguments = call.bind({"reverse", "case_sensitive", "attribute"});
  const List paths = arguments[2].is<MarkedText>()
                         ? call_method(arguments[2], {"split", {Value::text(",")}}).items()
                         : List{arguments[2]};
  return items_of(sorted_by(subject.items(), arguments[0].truthy(), [&](const Value& item) {
    List key;
    for (const Value& path : paths) key.push_back(folded(part_at(item, path), arguments[1]));
    return Value(std::move(key));
  }));
}

Value sort_dict(const Value& subject, const Call& call) {
  const List arguments = call.bind({"case_sensitive", "by", "reverse"});
  const std::size_t place = arguments[1] == Value::text("value") ? 1 : 0;
  return items_of(
      sorted_by(call_method(subject, {"items"}).items(), arguments[2].truthy(),
                [&](const Value& pair) { return folded(pair.items().at(place), arguments[0]); }));
}

Value extreme(const Value& subject, const Call& call) {
  const List arguments = call.bind({"case_sensitive", "attribute"});
  const Members ranked = sorted_by(subject.items(), call.name == "max", [&](const Value& item) {
    return folded(part_at(item, arguments[1]), arguments[0]);
  });
  return ranked.empty() ? Undefined{call.name} : ranked[0].second;
}

Value unique(const Value& subject, const Call& call) {
  const List arguments = call.bind({"case_sensitive", "attribute"});
  Members seen;
  for (const Value& item : subject.items()) {
    const Value key = folded(part_at(item, arguments[1]), arguments[0]);
    if (find_member(seen, key) == nullptr) seen.emplace_back(key, item);
  }
  return {items_of(seen), Flavour::iterator};
}

Value sum(const Value& subject, const Call& call) {
  const List arguments = call.bind({"attribute", "start"});
  Value total = arguments[1].is<Undefined>() ? std::int64_t{0} : arguments[1];
  for (const Value& item : subject.items()) {
    total = apply_operator("+", total, part_at(item, arguments[0]));
  }
  return total;
}

Value group(const Value& subject, const Call& call) {
  const List arguments = call.bind({"attribute", "default", "case_sensitive"});
  const auto key_of = [&](const Value& item) { return part_at(item, arguments[0], arguments[1]); };
  const Members ranked = sorted_by(subject.items(), false, [&](const Value& item) {
    return folded(key_of(item), arguments[2]);
  });
  List groups;
  for (std::size_t at = 0; at < ranked.size();) {
    const auto& [key, first] = ranked[at];
    List members;
    do {
      members.push_back(ranked[at++].second);
    } while (at < ranked.size() && ranked[at].first == key);
    groups.emplace_back(List{key_of(first), std::move(members)}, Flavour::group);
  }
  return groups;
}

/// `batch` is given the length of the parts, and `slice` their number.
Value divide(const Value& subject, const Call& call) {
  const bool is_batch = call.name == "batch";
  const List arguments = call.bind({is_batch ? "linecount" : "slices", "fill_with"});
  const List items = subject.items();
  const std::int64_t given = arguments[0].integer(), size = std::ssize(items);
  if (given < 1) fail(ErrorKind::bad_data, "\"{}\" needs a positive number", call.name);
  check_weight(given);
  List parts;
  for (std::int64_t at = 0; is_batch ? at < size : std::ssize(parts) < given;) {
    const std::int64_t count = is_batch ? std::min(given, size - at)
                                        : size / given + (std::ssize(parts) < size % given ? 1 : 0);
    const std::int64_t filled = arguments[1].is_absent() ? count
                                : is_batch               ? given
                                                         : size / given + 1;
    spend(step_work + filled * item_work);
    List part(items.begin() + at, items.begin() + at + count);
    part.resize(filled, arguments[1]);
    parts.emplace_back(std::move(part));
    at += count;
  }
  return {std::move(parts), Flavour::iterator};
}

constexpr auto filters_of_sequences = std::to_array<Builtin>({
    {"length", length},        {"count", length},     {"list", list},
    {"first", pick},           {"last", pick},        {"random", pick},
    {"reverse", reverse},      {"items", pairs},      {"join", join_items},
    {"select", keep_some},     {"reject", keep_some}, {"selectattr", keep_some},
    {"rejectattr", keep_some}, {"map", map},          {"sort", sort},
    {"dictsort", sort_dict},   {"min", extreme},      {"max", extreme},
    {"unique", unique},        {"sum", sum},          {"groupby", group},
    {"batch", divide},         {"slice", divide},
});

}  // namespace

Method find_sequence_filter(std::string_view name) {
  return find_among(filters_of_sequences, name);
}

}  // namespace warploom::text::jinja
