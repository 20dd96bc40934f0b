// The filters of texts and numbers.

#include <array>
#include <charconv>
#include <cmath>

#include "base/fail.h"
#include "base/parse.h"
#include "formats/hub/http.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/work.h"
#include "text/unicode.h"

namespace warploom::text::jinja {
namespace {

/// The string method of the same name.
Value as_method(const Value& subject, const Call& call) {
  return call_method(to_text(subject), call);
}

Value trim_text(const Value& subject, const Call& call) {
  return call_method(subject.is<MarkedText>() ? subject : to_text(subject),
                     {"strip", call.positional, call.named});
}

Value replace(const Value& subject, const Call& call) {
  const List arguments = call.bind({"old", "new", "count"});
  return as_method(subject,
                   {"replace", {to_text(arguments[0]), to_text(arguments[1]), arguments[2]}});
}

Value center(const Value& subject, const Call& call) {
  return as_method(subject, {"center", {call.bind({"width"})[0].integer_or(80)}});
}

Value stringify(const Value& subject, const Call& call) {
  call.bind({});
  if (call.name == "string") return subject.is<MarkedText>() ? subject : to_text(subject);
  if (call.name == "safe") return {to_text(subject), Flavour::markup};
  return {to_escaped(call.name == "forceescape" ? to_text(subject) : subject), Flavour::markup};
}

/// Unlike the method, it starts a word only after a space, a hyphen or an opening bracket.
Value title(const Value& subject, const Call& call) {
  call.bind({});
  MarkedText text;
  bool starts = true;
  for (const Value& character : Value(to_text(subject)).items()) {
    append(text, call_method(character, {starts ? "upper" : "lower"}).string());
    const std::string_view bytes = character.string().bytes();
    starts = is_space(first_character(bytes).code) || bytes.find_first_of("-({[<") == 0;
  }
  return text;
}

Value indent(const Value& subject, const Call& call) {
  const List arguments = call.bind({"width", "first", "blank"});
  const MarkedText margin = arguments[0].is<MarkedText>()
                                ? arguments[0].string()
                                : repeat(MarkedText(" "), arguments[0].integer_or(4));
  MarkedText ended = subject.string();
  append(ended, "\n");
  const List lines = call_method(ended, {"splitlines"}).items();
  MarkedText text;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) append(text, "\n");
    if (is_first ? arguments[1].truthy() : line.truthy() || arguments[2].truthy()) {
      append(text, margin);
    }
    append(text, line.string());
  }
  return text;
}

Value truncate(const Value& subject, const Call& call) {
  const List arguments = call.bind({"length", "killwords", "end", "leeway"});
  const Value length = arguments[0].integer_or(255);
  const Value end = arguments[2].is_absent() ? Value::text("...") : arguments[2];
  if (subject.length() <= apply_operator("+", length, arguments[3].integer_or(5)).integer()) {
    return subject;
  }
  Value kept = slice_of(subject, None{}, apply_operator("-", length, end.length()), None{});
  if (!arguments[1].truthy()) {
    kept = call_method(kept, {"rsplit", {Value::text(" "), std::int64_t{1}}}).items()[0];
  }
  return apply_operator("+", kept, end);
}

Value count_words(const Value& subject, const Call& call) {
  call.bind({});
  const MarkedText text = to_text(subject);
  spend(text.size() * item_work);
  std::int64_t words = 0;
  bool is_inside = false;
  for (std::string_view rest = text.bytes(); !rest.empty();) {
    const Character next = first_character(rest);
    const bool was_inside = std::exchange(is_inside, is_word_character(next.code));
    if (is_inside && !was_inside) ++words;
    rest.remove_prefix(next.length);
  }
  return words;
}

Value format(const Value& subject, const Call& call) {
  if (call.named.empty())
    return format_percent(to_text(subject), {call.positional, Flavour::tuple});
  Members members;
  for (const auto& [name, value] : call.named) members.emplace_back(MarkedText(name, true), value);
  return format_percent(to_text(subject), members);
}

Value url_encode(const Value& subject, const Call& call) {
  call.bind({});
  const MarkedText& text = subject.string();
  spend(text.size() * item_work);
  return MarkedText(formats::url_escape(text.bytes(), "/"), text.has_plain());
}

Value json(const Value& subject, const Call& call) {
  const List arguments = call.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.ascii_only = arguments[0].truthy(), .sorts_keys = arguments[3].truthy()};
  if (const Value& margin = arguments[1]; !margin.is_absent()) {
    const std::int64_t width =
        margin.is_integer() ? std::max<std::int64_t>(margin.integer(), 0) : 0;
    check_weight(width);
    spend(width);
    style.indent =
        margin.is_integer() ? std::string(width, ' ') : std::string(to_text(margin).bytes());
    style.item_separator = ",";
  }
  if (!arguments[2].is_absent()) {
    const List separators = arguments[2].items();
    if (separators.size() != 2) fail(ErrorKind::bad_data, "tojson needs two separators");
    style.item_separator = to_text(separators[0]).bytes();
    style.key_separator = to_text(separators[1]).bytes();
  }
  return to_json(subject, style);
}

Value fall_back(const Value& subject, const Call& call) {
  const List arguments = call.bind({"default_value", "boolean"});
  if (arguments[1].truthy() ? subject.truthy() : !subject.is<Undefined>()) return subject;
  return arguments[0].is<Undefined>() && call.positional.empty() ? Value::text("") : arguments[0];
}

Value attribute(const Value& subject, const Call& call) {
  const Value name = call.bind({"name"})[0];
  return find_attribute(subject, name.string().bytes()).value_or(Undefined{"attr"});
}

/// What Python's int() or float() make of a text; `base` is for an integer.
template <typename Number>
std::optional<Number> parse_number(const MarkedText& text, int base = 10) {
  spend(4 * text.size());
  std::string digits = to_lower(trim(text.bytes()));
  if (digits.starts_with('_') || digits.ends_with('_')) return std::nullopt;
  std::erase(digits, '_');
  if (digits.starts_with('+')) digits.erase(0, 1);
  const char* prefix = base == 16 ? "0x" : base == 8 ? "0o" : base == 2 ? "0b" : nullptr;
  if (prefix != nullptr && digits.starts_with(prefix)) digits.erase(0, 2);
  Number number{};
  const char* end = digits.data() + digits.size();
  std::from_chars_result result{};
  if constexpr (std::same_as<Number, double>) {
    result = std::from_chars(digits.data(), end, number);
  } else {
    result = std::from_chars(digits.data(), end, number, std::clamp(base, 2, 36));
  }
  return result.ec == std::errc{} && result.ptr == end ? std::optional(number) : std::nullopt;
}

std::optional<double> as_float(const Value& value) {
  if (value.is<MarkedText>()) return parse_number<double>(value.string());
  if (value.is_number() || value.is<Undefined>()) return value.number();
  return std::nullopt;
}

Value to_float(const Value& subject, const Call& call) {
  const Value fallback = call.bind({"default"})[0];
  if (const std::optional<double> number = as_float(subject)) return *number;
  return fallback.is<Undefined>() ? Value(0.0) : fallback;
}

Value to_integer(const Value& subject, const Call& call) {
  const List arguments = call.bind({"default", "base"});
  if (subject.is_integer()) return subject.integer();
  if (subject.is<MarkedText>()) {
    const auto base = static_cast<int>(arguments[1].integer_or(10));
    if (const auto number = parse_number<std::int64_t>(subject.string(), base)) return *number;
  }
  const std::optional<double> number = as_float(subject);
  if (number && std::isfinite(*number)) return truncated(*number);
  return arguments[0].is<Undefined>() ? std::int64_t{0} : arguments[0];
}

Value absolute(const Value& subject, const Call& call) {
  call.bind({});
  if (subject.is<double>()) return std::abs(subject.number());
  return apply_operator(subject.integer() < 0 ? "-" : "+", std::int64_t{0}, subject);
}

Value round(const Value& subject, const Call& call) {
  const List arguments = call.bind({"precision", "method"});
  const auto places =
      static_cast<int>(std::clamp<std::int64_t>(arguments[0].integer_or(0), -308, 308));
  const MarkedText method = arguments[1].is_absent() ? MarkedText("common") : arguments[1].string();
  const double number = subject.number(), scale = std::pow(10.0, std::abs(places));
  if (method.bytes() == "common") {
    if (places < 0) {
      const Value rounded = std::nearbyint(number / scale) * scale;
      return subject.is_integer() ? truncated(rounded) : rounded;
    }
    if (subject.is_integer()) return subject.integer();
    // Printing rounds the exact value, as Python does.
    return parse_number<double>(MarkedText(fmt::format("{:.{}f}", number, places)))
        .value_or(number);
  }
  if (method.bytes() != "floor" && method.bytes() != "ceil") {
    fail(ErrorKind::bad_data, "the method of round must be common, ceil or floor");
  }
  const double factor = std::pow(10.0, places), scaled = number * factor;
  return (method.bytes() == "ceil" ? std::ceil(scaled) : std::floor(scaled)) / factor + 0.0;
}

constexpr auto filters = std::to_array<Builtin>({
    {"upper", as_method},   {"lower", as_method},       {"capitalize", as_method},
    {"trim", trim_text},    {"replace", replace},       {"center", center},
    {"string", stringify},  {"safe", stringify},        {"escape", stringify},
    {"e", stringify},       {"forceescape", stringify}, {"title", title},
    {"indent", indent},     {"truncate", truncate},     {"wordcount", count_words},
    {"format", format},     {"urlencode", url_encode},  {"tojson", json},
    {"default", fall_back}, {"d", fall_back},           {"attr", attribute},
    {"float", to_float},    {"int", to_integer},        {"abs", absolute},
    {"round", round},
});

}  // namespace

Method find_filter(std::string_view name) {
  const Method filter = find_among(filters, name);
  return filter != nullptr ? filter : find_sequence_filter(name);
}

Value call_filter(const Value& subject, const Call& call) {
  if (const Method filter = find_filter(call.name)) return filter(subject, call);
  fail(ErrorKind::unsupported, "the filter \"{}\" is not supported", call.name);
}

}  // namespace warploom::text::jinja
