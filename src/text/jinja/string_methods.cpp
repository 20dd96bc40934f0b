#include <array>

#include "base/fail.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/operators.h"
#include "text/jinja/work.h"
#include "text/unicode.h"

namespace warploom::text::jinja {
namespace {

/// Python counts the four ASCII separators too.
bool is_python_space(char32_t code) { return is_space(code) || (code >= 0x1C && code <= 0x1F); }

bool is_upper(char32_t code) { return category_of(code) == "Lu" || category_of(code) == "Lt"; }
bool is_lower(char32_t code) { return category_of(code) == "Ll"; }
bool is_cased(char32_t code) { return is_upper(code) || is_lower(code); }

std::u32string codes_of(std::string_view text) {
  spend(text.size() * item_work);
  std::u32string codes;
  for (Character next{}; !text.empty(); text.remove_prefix(next.length)) {
    next = first_character(text);
    codes += next.code;
  }
  return codes;
}

/// The bytes at one end of `text` for whose characters `holds` is true.
template <typename Holds>
std::size_t run_length(std::string_view text, bool from_right, const Holds& holds) {
  std::size_t length = 0;
  while (length < text.size()) {
    spend(item_work);
    const Character next = from_right ? last_character(text.substr(0, text.size() - length))
                                      : first_character(text.substr(length));
    if (!holds(next.code)) break;
    length += next.length;
  }
  return length;
}

/// Removes and returns that many bytes at one end.
std::string_view cut(std::string_view& text, bool from_right, std::size_t length) {
  const std::string_view part = text.substr(from_right ? text.size() - length : 0, length);
  from_right ? text.remove_suffix(length) : text.remove_prefix(length);
  return part;
}

/// The bytes between one end of `text` and the nearest `part`, or std::string::npos.
std::size_t distance_to(std::string_view text, std::string_view part, bool from_right) {
  if (!from_right) return search(text, part);
  for (std::size_t gap = 0; gap + part.size() <= text.size(); ++gap) {
    spend(4 + part.size());
    if (text.substr(0, text.size() - gap).ends_with(part)) return gap;
  }
  return std::string::npos;
}

bool is_from_right(const Call& call) { return call.name.starts_with('r'); }

Value strip(const Value& subject, const Call& call) {
  const Value characters = call.bind({"chars"})[0];
  const auto goes = [&](char32_t code) {
    if (characters.is_absent()) return is_python_space(code);
    std::string character;
    append_character(code, character);
    return search(characters.string().bytes(), character) != std::string::npos;
  };
  std::string_view kept = subject.string().bytes();
  if (call.name != "rstrip") cut(kept, false, run_length(kept, false, goes));
  if (call.name != "lstrip") cut(kept, true, run_length(kept, true, goes));
  return {subject.string().slice(kept), subject.flavour()};
}

/// Makes at most `limit` cuts, if that is not negative. Without a separator, it cuts at white
/// space.
List split_at(const MarkedText& text, const Value& separator, std::int64_t limit, bool from_right) {
  const bool at_spaces = separator.is_absent();
  const std::string_view wanted = at_spaces ? "" : separator.string().bytes();
  if (!at_spaces && wanted.empty()) fail(ErrorKind::bad_data, "the separator is empty");
  List parts;
  std::string_view rest = text.bytes();
  while (true) {
    if (at_spaces) cut(rest, from_right, run_length(rest, from_right, is_python_space));
    if (std::ssize(parts) == limit || (at_spaces && rest.empty())) break;
    const std::size_t length =
        at_spaces ? run_length(rest, from_right, [](char32_t c) { return !is_python_space(c); })
                  : distance_to(rest, wanted, from_right);
    if (length == std::string::npos) break;
    parts.emplace_back(text.slice(cut(rest, from_right, length)));
    cut(rest, from_right, wanted.size());
    check_weight(parts.size() * sizeof(Value));
  }
  if (!at_spaces || !rest.empty()) parts.emplace_back(text.slice(rest));
  if (from_right) std::ranges::reverse(parts);
  return parts;
}

Value split(const Value& subject, const Call& call) {
  const List arguments = call.bind({"sep", "maxsplit"});
  return split_at(subject.string(), arguments[0], arguments[1].integer_or(-1), is_from_right(call));
}

Value split_lines(const Value& subject, const Call& call) {
  const bool keeps_ends = call.bind({"keepends"})[0].truthy();
  constexpr std::u32string_view breaks = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  List lines;
  for (std::string_view rest = subject.string().bytes(); !rest.empty();) {
    const std::size_t length = run_length(
        rest, false, [&](char32_t code) { return breaks.find(code) == std::string::npos; });
    const std::string_view tail = rest.substr(length);
    const std::size_t end = tail.empty()               ? 0
                            : tail.starts_with("\r\n") ? 2
                                                       : first_character(tail).length;
    const std::string_view line = cut(rest, false, length + end);
    lines.emplace_back(subject.string().slice(keeps_ends ? line : line.substr(0, length)));
    check_weight(lines.size() * sizeof(Value));
  }
  return lines;
}

Value partition(const Value& subject, const Call& call) {
  const Value separator = call.bind({"sep"})[0].string();
  List parts = split_at(subject.string(), separator, 1, is_from_right(call));
  if (parts.size() == 2) {
    parts.insert(parts.begin() + 1, subject.string().slice(parts[0].weight(), separator.weight()));
  } else {
    parts.insert(is_from_right(call) ? parts.begin() : parts.end(), 2, Value::text(""));
  }
  return {std::move(parts), Flavour::tuple};
}

Value replace_in_string(const Value& subject, const Call& call) {
  const List arguments = call.bind({"old", "new", "count"});
  const std::int64_t limit = arguments[2].integer_or(-1);
  if (arguments[0].string().size() > 0) {
    return join(split_at(subject.string(), arguments[0], limit, false), arguments[1].string());
  }
  // Empty text is found before each character, and at the end.
  List characters = subject.items();
  characters.push_back(Value::text(""));
  MarkedText text;
  for (std::int64_t at = 0; at < std::ssize(characters); ++at) {
    if (limit < 0 || at < limit) append(text, arguments[1].string());
    append(text, characters[at].string());
  }
  return text;
}

/// The part of `subject` between the second and third of `arguments`.
Value searched(const Value& subject, const List& arguments) {
  if (arguments[1].is_absent() && arguments[2].is_absent()) return subject;
  return slice_of(subject, arguments[1].integer_or(0), arguments[2].integer_or(subject.length()),
                  None{});
}

Value has_affix(const Value& subject, const Call& call) {
  const List arguments = call.bind({"affix", "start", "end"});
  const Value part = searched(subject, arguments);
  const std::string_view text = part.string().bytes();
  const Value& affixes = arguments[0];
  return std::ranges::any_of(
      affixes.is<List>() ? affixes.items() : List{affixes}, [&](const Value& affix) {
        const std::string_view bytes = affix.string().bytes();
        spend(bytes.size());
        return call.name == "startswith" ? text.starts_with(bytes) : text.ends_with(bytes);
      });
}

Value remove_affix(const Value& subject, const Call& call) {
  const Value affix = call.bind({"affix"})[0];
  const bool from_right = call.name == "removesuffix";
  std::string_view text = subject.string().bytes();
  const std::string_view wanted = affix.string().bytes();
  if (from_right ? text.ends_with(wanted) : text.starts_with(wanted)) {
    cut(text, from_right, wanted.size());
  }
  return subject.string().slice(text);
}

Value find(const Value& subject, const Call& call) {
  const List arguments = call.bind({"sub", "start", "end"});
  const Value part = searched(subject, arguments);
  const std::string_view text = part.string().bytes(), wanted = arguments[0].string().bytes();
  const std::size_t gap = distance_to(text, wanted, is_from_right(call));
  if (gap == std::string::npos && call.name.ends_with("find")) return std::int64_t{-1};
  if (gap == std::string::npos) fail(ErrorKind::bad_data, "{}() does not find its text", call.name);
  const std::int64_t start = arguments[1].integer_or(0);
  const std::int64_t skipped = start < 0 ? std::max<std::int64_t>(subject.length() + start, 0)
                                         : std::min(start, subject.length());
  return skipped + count_characters(text.substr(
                       0, is_from_right(call) ? text.size() - gap - wanted.size() : gap));
}

Value count_in_string(const Value& subject, const Call& call) {
  const List arguments = call.bind({"sub", "start", "end"});
  const Value part = searched(subject, arguments);
  if (arguments[0].string().size() == 0) return part.length() + 1;
  return std::ssize(split_at(part.string(), arguments[0], -1, false)) - 1;
}

Value change_case(const Value& subject, const Call& call) {
  call.bind({});
  const std::string& name = call.name;
  const std::u32string codes = codes_of(subject.string().bytes());
  std::string text;
  for (std::size_t at = 0; at < codes.size(); ++at) {
    const bool follows_letter = at > 0 && is_cased(codes[at - 1]);
    const bool starts = (name == "capitalize" && at == 0) || (name == "title" && !follows_letter);
    const bool rises = starts || name == "upper" || (name == "swapcase" && is_lower(codes[at]));
    const bool ends_word = follows_letter && (at + 1 == codes.size() || !is_cased(codes[at + 1]));
    std::string character;
    append_character(codes[at], character);
    // The two letters whose other case is not a simple pair.
    if (codes[at] == U'ß' && (rises || name == "casefold")) {
      text += starts ? "Ss" : rises ? "SS" : "ss";
    } else if (codes[at] == U'Σ' && !rises && ends_word && name != "casefold") {
      text += "ς";
    } else {
      text += rises ? upper_case(character) : lower_case(character);
    }
  }
  return MarkedText(text, subject.string().has_plain());
}

Value string_has_case(const Value& subject, const Call& call) {
  call.bind({});
  const std::u32string codes = codes_of(subject.string().bytes());
  if (std::ranges::none_of(codes, is_cased)) return false;
  if (call.name == "istitle") return change_case(subject, {"title"}) == subject;
  return std::ranges::none_of(codes, call.name == "isupper" ? is_lower : is_upper);
}

Value is_of_class(const Value& subject, const Call& call) {
  call.bind({});
  const std::string& name = call.name;
  const std::u32string codes = codes_of(subject.string().bytes());
  const auto belongs = [&](char32_t code) {
    const std::string_view category = category_of(code);
    if (name == "isascii") return code < 0x80;
    if (name == "isspace") return is_python_space(code);
    if (name == "isdigit" || name == "isdecimal") return category == "Nd";
    return (category[0] == 'L' && name != "isnumeric") || (category[0] == 'N' && name != "isalpha");
  };
  return (!codes.empty() || name == "isascii") && std::ranges::all_of(codes, belongs);
}

Value justify(const Value& subject, const Call& call) {
  const List arguments = call.bind({"width", "fillchar"});
  const std::int64_t width = std::max(arguments[0].integer(), subject.length());
  const std::int64_t room = width - subject.length();
  const bool is_number = call.name == "zfill";
  const MarkedText fill =
      arguments[1].is_absent() ? MarkedText(is_number ? "0" : " ") : arguments[1].string();
  const std::int64_t before = call.name == "ljust"    ? 0
                              : call.name == "center" ? room / 2 + (room & width & 1)
                                                      : room;
  const MarkedText& body = subject.string();
  const std::size_t sign = is_number && body.bytes().find_first_of("+-") == 0 ? 1 : 0;
  MarkedText text = body.slice(0, sign);
  append(text, repeat(fill, before));
  append(text, body.slice(sign));
  append(text, repeat(fill, room - before));
  return text;
}

Value join_with(const Value& subject, const Call& call) {
  return join(call.bind({"items"})[0].items(), subject.string());
}

Value format_string(const Value& subject, const Call& call) {
  spend(subject.weight());
  return format_braces(subject.string(), call);
}

constexpr auto methods = std::to_array<Builtin>({
    {"strip", strip},
    {"lstrip", strip},
    {"rstrip", strip},
    {"split", split},
    {"rsplit", split},
    {"splitlines", split_lines},
    {"partition", partition},
    {"rpartition", partition},
    {"replace", replace_in_string},
    {"startswith", has_affix},
    {"endswith", has_affix},
    {"removeprefix", remove_affix},
    {"removesuffix", remove_affix},
    {"find", find},
    {"rfind", find},
    {"index", find},
    {"rindex", find},
    {"count", count_in_string},
    {"upper", change_case},
    {"lower", change_case},
    {"title", change_case},
    {"capitalize", change_case},
    {"swapcase", change_case},
    {"casefold", change_case},
    {"isupper", string_has_case},
    {"islower", string_has_case},
    {"istitle", string_has_case},
    {"isalpha", is_of_class},
    {"isalnum", is_of_class},
    {"isdigit", is_of_class},
    {"isdecimal", is_of_class},
    {"isnumeric", is_of_class},
    {"isspace", is_of_class},
    {"isascii", is_of_class},
    {"ljust", justify},
    {"rjust", justify},
    {"center", justify},
    {"zfill", justify},
    {"join", join_with},
    {"format", format_string},
});

}  // namespace

Method find_string_method(std::string_view name) { return find_among(methods, name); }

}  // namespace warploom::text::jinja
