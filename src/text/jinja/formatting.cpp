#include "text/jinja/formatting.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/parse.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/work.h"
#include "text/unicode.h"

namespace warploom::text::jinja {
namespace {

/// Both kinds of pattern say these things about a value.
struct Spec {
  MarkedText fill{" "};
  char align = 0, sign = 0, grouping = 0, type = 0;
  bool has_prefix = false, pads_with_zeros = false;
  std::int64_t width = 0;
  std::optional<std::int64_t> precision;
};

/// Removes the first character if it is among `choices`; else gives zero.
char take_one_of(std::string_view& text, std::string_view choices) {
  if (text.empty() || choices.find(text[0]) == std::string::npos) return 0;
  return std::exchange(text, text.substr(1))[0];
}

std::int64_t take_count(std::string_view& text) {
  std::int64_t count = 0;
  while (const char digit = take_one_of(text, "0123456789")) {
    count = count * 10 + (digit - '0');
    check_weight(count);
  }
  spend(count);
  return count;
}

/// Without a sign.
std::string spell_float(double number, const Spec& spec) {
  const auto places = static_cast<int>(spec.precision.value_or(6));
  switch (spec.type) {
    case 'f': return fmt::format("{:.{}f}", number, places);
    case 'F': return fmt::format("{:.{}F}", number, places);
    case 'e': return fmt::format("{:.{}e}", number, places);
    case 'E': return fmt::format("{:.{}E}", number, places);
    case 'g': return fmt::format("{:.{}g}", number, std::max(places, 1));
    case 'G': return fmt::format("{:.{}G}", number, std::max(places, 1));
    case '%': return fmt::format("{:.{}f}%", number * 100, places);
    case 0: break;
    default: fail(ErrorKind::bad_data, "cannot format a float as \"{}\"", spec.type);
  }
  if (!spec.precision) return std::string(to_text(number).bytes());
  const std::string text = fmt::format("{:.{}g}", number, std::max(places, 1));
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string spell_integer(std::uint64_t number, char type) {
  switch (type) {
    case 'x': return fmt::format("{:x}", number);
    case 'X': return fmt::format("{:X}", number);
    case 'o': return fmt::format("{:o}", number);
    case 'b': return fmt::format("{:b}", number);
    default: return std::to_string(number);
  }
}

MarkedText padded(const std::string& sign, const MarkedText& body, const Spec& spec, char usual) {
  const std::int64_t room = spec.width - std::ssize(sign) - count_characters(body.bytes());
  const char align = spec.align != 0 ? spec.align : usual;
  const std::int64_t before = align == '<' ? 0 : align == '^' ? room / 2 : room;
  MarkedText text(align == '=' ? sign : "");
  append(text, repeat(spec.fill, before));
  if (align != '=') append(text, sign);
  append(text, body);
  append(text, repeat(spec.fill, room - before));
  return text;
}

MarkedText format_number(const Value& value, const Spec& spec) {
  std::string sign = spec.sign == '+' ? "+" : spec.sign == ' ' ? " " : "";
  if (std::signbit(value.number()) && !std::isnan(value.number())) sign = "-";
  std::string digits;
  if (value.is_integer() &&
      (spec.type == 0 || std::string_view("dxXob").find(spec.type) != std::string::npos)) {
    const auto bits = static_cast<std::uint64_t>(value.integer());
    digits = spell_integer(value.integer() < 0 ? 0 - bits : bits, spec.type);
    if (spec.has_prefix && spec.type != 0 && spec.type != 'd') sign += {'0', spec.type};
    const std::int64_t missing = spec.precision.value_or(0) - std::ssize(digits);
    digits.insert(0, std::max<std::int64_t>(missing, 0), '0');
  } else {
    digits = spell_float(std::abs(value.number()), spec);
  }
  if (spec.grouping != 0) {
    for (std::size_t at = std::min(digits.find_first_not_of("0123456789"), digits.size());
         at > 3;) {
      spend(digits.size());
      digits.insert(at -= 3, 1, spec.grouping);
    }
  }
  return padded(sign, MarkedText(digits), spec, spec.pads_with_zeros ? '=' : '>');
}

MarkedText format_text(const MarkedText& text, const Spec& spec) {
  if (!spec.precision) return padded("", text, spec, '<');
  return padded("", slice_of(text, None{}, *spec.precision, None{}).string(), spec, '<');
}

/// What follows the colon of a field.
MarkedText format_by(const Value& value, const MarkedText& pattern) {
  std::string_view rest = pattern.bytes();
  if (rest.empty()) return to_text(value);
  Spec spec;
  const std::size_t first = first_character(rest).length;
  const bool has_fill = rest.substr(first, 1).find_first_of("<>^=") != std::string::npos;
  if (has_fill) {
    spec.fill = pattern.slice(0, first);
    rest.remove_prefix(first);
  }
  spec.align = take_one_of(rest, "<>^=");
  spec.sign = take_one_of(rest, "+- ");
  spec.has_prefix = take_one_of(rest, "#") != 0;
  spec.pads_with_zeros = take_one_of(rest, "0") != 0;
  if (spec.pads_with_zeros && !has_fill) spec.fill = MarkedText("0");
  spec.width = take_count(rest);
  spec.grouping = take_one_of(rest, ",_");
  if (take_one_of(rest, ".") != 0) spec.precision = take_count(rest);
  spec.type = take_one_of(rest, value.is_number() ? "dxXobfFeEgG%" : "s");
  if (!rest.empty() || (!value.is_number() && !value.is<MarkedText>())) {
    fail(ErrorKind::bad_data, "cannot format {} as \"{}\"", value.describe(), pattern.bytes());
  }
  return value.is_number() ? format_number(value, spec) : format_text(value.string(), spec);
}

class BraceFormatter {
 public:
  explicit BraceFormatter(const Call& arguments) : arguments_(arguments) {}

  MarkedText expand(const MarkedText& pattern, bool is_nested = false) {
    MarkedText text;
    for (std::string_view rest = pattern.bytes(); !rest.empty();) {
      const std::string_view plain = rest.substr(0, rest.find_first_of("{}"));
      append(text, pattern.slice(plain));
      rest.remove_prefix(plain.size());
      if (rest.empty()) break;
      if (rest.starts_with("{{") || rest.starts_with("}}")) {
        append(text, pattern.slice(rest.substr(0, 1)));
        rest.remove_prefix(2);
        continue;
      }
      const std::size_t end = closing_brace(rest, is_nested ? 1 : 2);
      append(text, field(pattern, rest.substr(1, end - 1)));
      rest.remove_prefix(end + 1);
    }
    return text;
  }

 private:
  static std::size_t closing_brace(std::string_view text, int deepest) {
    int depth = 0;
    for (std::size_t at = 0; at < text.size() && depth >= 0 && depth <= deepest; ++at) {
      if (text[at] == '{') ++depth;
      if (text[at] == '}' && --depth == 0) return at;
    }
    fail(ErrorKind::bad_data, "the braces of a format do not match");
  }

  Value argument(std::string_view name) {
    const std::optional<std::int64_t> index = name.empty() ? next_++ : parse_count(name);
    if (index && *index < std::ssize(arguments_.positional)) return arguments_.positional[*index];
    for (const auto& [keyword, value] : arguments_.named) {
      spend(item_work);
      if (keyword == name) return value;
    }
    fail(ErrorKind::bad_data, "a format lacks the argument for {{{}}}", name);
  }

  MarkedText field(const MarkedText& pattern, std::string_view rest) {
    const auto take_name = [&](std::string_view ends) {
      const std::string_view name = rest.substr(0, rest.find_first_of(ends));
      rest.remove_prefix(name.size());
      return name;
    };
    Value value = argument(take_name(".[!:"));
    while (const char opener = take_one_of(rest, ".[")) {
      const std::string_view name = take_name(opener == '.' ? ".[!:" : "]");
      const std::optional<std::int64_t> index = parse_count(name);
      value = opener == '.' ? attribute_of(value, Value::text(name))
                            : item_of(value, index ? Value(*index) : Value::text(name));
      if (opener == '[') take_one_of(rest, "]");
    }
    if (take_one_of(rest, "!") != 0) {
      value = take_one_of(rest, "rs") == 'r' ? to_repr(value) : to_text(value);
    }
    take_one_of(rest, ":");
    return format_by(value, expand(pattern.slice(rest), true));
  }

  const Call& arguments_;
  std::int64_t next_ = 0;
};

/// Removes what follows a percent sign and its key.
Spec take_percent_spec(std::string_view& rest) {
  Spec spec;
  while (const char flag = take_one_of(rest, "-+ #0")) {
    if (flag == '-') spec.align = '<';
    if (flag == '+' || (flag == ' ' && spec.sign == 0)) spec.sign = flag;
    spec.has_prefix |= flag == '#';
    spec.pads_with_zeros |= flag == '0';
  }
  spec.width = take_count(rest);
  if (take_one_of(rest, ".") != 0) spec.precision = take_count(rest);
  spec.type = take_one_of(rest, "srdixXofFeEgGc");
  if (spec.type == 0) fail(ErrorKind::bad_data, "a format has an unknown conversion after %");
  const bool is_text = spec.type == 's' || spec.type == 'r' || spec.type == 'c';
  if (spec.align == 0 && is_text) spec.align = '>';
  if (spec.align == 0 && spec.pads_with_zeros) spec.fill = MarkedText("0");
  if (spec.type == 'i') spec.type = 'd';
  return spec;
}

MarkedText convert(const Value& value, const Spec& spec) {
  if (spec.type == 's') return format_text(to_text(value), spec);
  if (spec.type == 'r') return format_text(to_repr(value), spec);
  if (spec.type == 'd') return format_number(truncated(value), spec);
  if (spec.type != 'c') return format_number(value, spec);
  if (!value.is_integer()) return format_text(value.string(), spec);
  const std::int64_t code = value.integer();
  if (code < 0 || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
    fail(ErrorKind::bad_data, "{} is no character", code);
  }
  std::string character;
  append_character(static_cast<char32_t>(code), character);
  return format_text(MarkedText(character, true), spec);  // The number may be a user's.
}

}  // namespace

MarkedText format_braces(const MarkedText& pattern, const Call& arguments) {
  return BraceFormatter(arguments).expand(pattern);
}

MarkedText format_percent(const MarkedText& pattern, const Value& arguments) {
  const List values = arguments.flavour() == Flavour::tuple ? arguments.items() : List{arguments};
  std::size_t used = 0;
  MarkedText text;
  for (std::string_view rest = pattern.bytes(); !rest.empty();) {
    const std::string_view plain = rest.substr(0, rest.find('%'));
    append(text, pattern.slice(plain));
    rest.remove_prefix(plain.size());
    if (take_one_of(rest, "%") == 0) break;
    if (take_one_of(rest, "%") != 0) {
      append(text, pattern.slice(std::string_view(rest.data() - 1, 1)));
      continue;
    }
    const Value* value = nullptr;
    if (take_one_of(rest, "(") == 0) {
      value = used < values.size() ? &values[used++] : nullptr;
    } else if (const auto* members = arguments.as<Members>()) {
      value = find_member(*members, Value::text(take_until(rest, ')')));
    }
    if (value == nullptr) fail(ErrorKind::bad_data, "a format lacks an argument");
    append(text, convert(*value, take_percent_spec(rest)));
  }
  if (used < values.size() && !arguments.is<Members>()) {
    fail(ErrorKind::bad_data, "a format has more arguments than places for them");
  }
  return text;
}

}  // namespace warploom::text::jinja
