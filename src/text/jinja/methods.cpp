#include <algorithm>

#include "base/fail.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/work.h"
#include "text/unicode.h"

namespace warploom::text::jinja {
namespace {

bool is_absent(const Value& value) { return value.is<Undefined>() || value.is<None>(); }

/// Python counts the four ASCII separators too.
bool is_python_space(char32_t code) { return is_space(code) || (code >= 0x1C && code <= 0x1F); }

Value strip(const MarkedText& text, const Call& call) {
  const Value characters = call.bind({"chars"})[0];
  const auto goes = [&](char32_t code) {
    spend(item_work);
    if (is_absent(characters)) return is_python_space(code);
    std::string character;
    append_character(code, character);
    return search(characters.string().bytes(), character) != std::string_view::npos;
  };
  std::string_view kept = text.bytes();
  while (call.name != "rstrip" && !kept.empty() && goes(first_character(kept).code)) {
    kept.remove_prefix(first_character(kept).length);
  }
  while (call.name != "lstrip" && !kept.empty() && goes(last_character(kept).code)) {
    kept.remove_suffix(last_character(kept).length);
  }
  return text.slice(kept);
}

/// Makes at most `limit` cuts, if that is given and not negative.
List split(const MarkedText& text, const Value& separator, const Value& limit) {
  if (is_absent(separator) || separator.string().size() == 0) {
    fail(ErrorKind::unsupported, "split and replace are not supported without text to look for");
  }
  const std::string_view wanted = separator.string().bytes();
  List parts;
  std::size_t start = 0;
  while (is_absent(limit) || std::ssize(parts) != limit.integer()) {
    const std::size_t length = search(text.bytes().substr(start), wanted);
    if (length == std::string_view::npos) break;
    parts.emplace_back(text.slice(start, length));
    check_weight(parts.size() * sizeof(Value));
    start += length + wanted.size();
  }
  parts.emplace_back(text.slice(start));
  return parts;
}

bool has_affix(std::string_view text, const Call& call) {
  const Value affixes = call.bind({"affix"})[0];
  return std::ranges::any_of(
      affixes.is<List>() ? affixes.items() : List{affixes}, [&](const Value& affix) {
        const std::string_view bytes = affix.string().bytes();
        return call.name == "startswith" ? text.starts_with(bytes) : text.ends_with(bytes);
      });
}

Value change_case(const MarkedText& text, const Call& call) {
  call.bind({});
  const std::string_view bytes = text.bytes();
  spend(bytes.size() * item_work);
  std::size_t capitals = call.name == "upper" ? bytes.size() : 0;
  if (call.name == "capitalize" && !bytes.empty()) capitals = first_character(bytes).length;
  return MarkedText(upper_case(bytes.substr(0, capitals)) + lower_case(bytes.substr(capitals)),
                    text.has_plain());
}

std::optional<Value> call_on_string(const MarkedText& text, const Call& call) {
  const std::string& name = call.name;
  if (name == "strip" || name == "lstrip" || name == "rstrip") return strip(text, call);
  if (name == "startswith" || name == "endswith") return has_affix(text.bytes(), call);
  if (name == "upper" || name == "lower" || name == "capitalize") return change_case(text, call);
  if (name == "join") return join(call.bind({"items"})[0].items(), text);
  if (name == "split") {
    const List arguments = call.bind({"sep", "maxsplit"});
    return split(text, arguments[0], arguments[1]);
  }
  if (name == "replace") {
    const List arguments = call.bind({"old", "new", "count"});
    return join(split(text, arguments[0], arguments[2]), arguments[1].string());
  }
  return std::nullopt;
}

std::optional<Value> call_on_dict(const Value& dict, const Call& call) {
  if (call.name == "get") {
    const List arguments = call.bind({"key", "default"});
    Value member = item_of(dict, arguments[0]);
    if (!member.is<Undefined>()) return member;
    return arguments[1].is<Undefined>() ? None{} : arguments[1];
  }
  if (call.name != "keys" && call.name != "values" && call.name != "items") return std::nullopt;
  call.bind({});
  List entries = dict.items();
  for (std::size_t at = 0; call.name != "keys" && at < entries.size(); ++at) {
    const Value& member = (*dict.as<Members>())[at].second;
    entries[at] = call.name == "values" ? member : Value(List{entries[at], member});
  }
  return entries;
}

}  // namespace

Value call_method(const Value& subject, const Call& call) {
  std::optional<Value> result;
  if (subject.is<MarkedText>()) result = call_on_string(subject.string(), call);
  if (subject.is<Members>()) result = call_on_dict(subject, call);
  if (result) return *result;
  fail(ErrorKind::unsupported, "the method \"{}\" of {} is not supported", call.name,
       subject.describe());
}

}  // namespace warploom::text::jinja
