#include "text/jinja/printing.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "text/jinja/work.h"
#include "text/unicode.h"

namespace warploom::text::jinja {
namespace {

std::string spell_float(double number) {
  if (std::isnan(number)) return "nan";
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == text.npos ? text + ".0" : text;
}

/// `escape` gives a character's other spelling, or nothing to keep it.
template <typename Escape>
MarkedText respelled(const MarkedText& text, std::string_view quote, const Escape& escape) {
  spend(text.size() * item_work);
  std::string result(quote);
  for (std::string_view rest = text.bytes(); !rest.empty();) {
    const Character next = first_character(rest);
    const std::string other = escape(next.code);
    result += other.empty() ? rest.substr(0, next.length) : other;
    rest.remove_prefix(next.length);
    check_weight(result.size());
  }
  return MarkedText(result.append(quote), text.has_plain());
}

/// For the characters that are written as a backslash and a letter.
std::string short_escape(char32_t code, std::string_view characters, std::string_view letters) {
  const std::size_t at = code < 0x80 ? characters.find(static_cast<char>(code)) : characters.npos;
  return at == characters.npos ? "" : std::string{'\\', letters[at]};
}

MarkedText string_repr(const MarkedText& text) {
  const std::string_view bytes = text.bytes();
  const bool doubles = bytes.find('\'') != bytes.npos && bytes.find('"') == bytes.npos;
  return respelled(text, doubles ? "\"" : "'", [&](char32_t code) -> std::string {
    if (code == '\'' && !doubles) return "\\'";
    std::string known = short_escape(code, "\\\n\r\t", "\\nrt");
    const char kind = category_of(code)[0];
    if (!known.empty() || code == ' ' || (kind != 'C' && kind != 'Z')) return known;
    const auto number = static_cast<std::uint32_t>(code);
    if (number < 0x100) return fmt::format("\\x{:02x}", number);
    return number < 0x10000 ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
  });
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value) {
    if (const auto* text = value.as<MarkedText>()) return write_string(*text);
    if (const auto* list = value.as<List>()) {
      return write_all(*list, "[", "]", [&](const Value& item) { write(item); });
    }
    if (!value.is<Members>()) return append(result, scalar(value));
    Members members = *value.as<Members>();
    if (style_.sorts_keys) {
      std::ranges::stable_sort(members, [](const auto& a, const auto& b) {
        return std::is_lt(compare(a.first, b.first));
      });
    }
    write_all(members, "{", "}", [&](const std::pair<Value, Value>& member) {
      const Value& key = member.first;
      write_string(key.is<MarkedText>() ? key.string() : MarkedText(scalar(key)));
      append(result, style_.key_separator);
      write(member.second);
    });
  }

  MarkedText result;

 private:
  static std::string scalar(const Value& value) {
    if (const auto* flag = value.as<bool>()) return *flag ? "true" : "false";
    if (value.is<None>()) return "null";
    if (!value.is_number()) fail(ErrorKind::bad_data, "cannot write {} as JSON", value.describe());
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() > 0 ? "Infinity" : "-Infinity";
    return std::string(to_text(value).bytes());
  }

  void write_string(const MarkedText& text) {
    append(result, respelled(text, "\"", [&](char32_t code) -> std::string {
             std::string known = short_escape(code, "\"\\\b\f\n\r\t", "\"\\bfnrt");
             if (!known.empty() || (code >= ' ' && (code < 0x7F || !style_.ascii_only)))
               return known;
             const auto number = static_cast<std::uint32_t>(code);
             if (number < 0x10000) return fmt::format("\\u{:04x}", number);
             return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (number >> 10),
                                0xDC00 + (number & 0x3FF));
           }));
  }

  void start_line() {
    if (!style_.indent) return;
    append(result, "\n");
    for (int i = 0; i < depth_; ++i) append(result, *style_.indent);
  }

  void write_all(const auto& entries, const char* open, const char* close, auto write_one) {
    append(result, open);
    ++depth_;
    for (const auto& entry : entries) {
      if (&entry != entries.data()) append(result, style_.item_separator);
      start_line();
      write_one(entry);
    }
    --depth_;
    if (!entries.empty()) start_line();
    append(result, close);
  }

  const JsonStyle& style_;
  int depth_ = 0;
};

}  // namespace

MarkedText to_text(const Value& value) {
  if (const auto* text = value.as<MarkedText>()) {
    spend(item_work + text->size());
    return *text;
  }
  return value.is<Undefined>() ? MarkedText() : to_repr(value);
}

MarkedText to_repr(const Value& value) {
  spend(item_work);
  if (const auto* text = value.as<MarkedText>()) return string_repr(*text);
  if (const auto* flag = value.as<bool>()) return MarkedText(*flag ? "True" : "False");
  if (const auto* number = value.as<std::int64_t>()) return MarkedText(std::to_string(*number));
  if (const auto* number = value.as<double>()) return MarkedText(spell_float(*number));
  if (value.is<None>()) return MarkedText("None");
  if (value.is<Undefined>()) return MarkedText("Undefined");
  // Python would print an address.
  if (value.object() != nullptr) fail(ErrorKind::unsupported, "cannot print {}", value.describe());

  if (const auto* members = value.as<Members>()) {
    MarkedText text("{");
    for (const auto& member : *members) {
      if (&member != members->data()) append(text, ", ");
      append(text, to_repr(member.first));
      append(text, ": ");
      append(text, to_repr(member.second));
    }
    append(text, "}");
    return text;
  }
  const List& items = *value.as<List>();
  const bool is_tuple = value.flavour() == Flavour::tuple || value.flavour() == Flavour::group;
  MarkedText text(is_tuple ? "(" : "[");
  for (const Value& item : items) {
    if (&item != items.data()) append(text, ", ");
    append(text, to_repr(item));
  }
  append(text, !is_tuple ? "]" : items.size() == 1 ? ",)" : ")");
  return text;
}

MarkedText to_escaped(const Value& value) {
  if (value.flavour() == Flavour::markup) return value.string();
  return respelled(to_text(value), "", [](char32_t code) -> std::string {
    switch (code) {
      case '&': return "&amp;";
      case '<': return "&lt;";
      case '>': return "&gt;";
      case '"': return "&#34;";
      case '\'': return "&#39;";
      default: return "";
    }
  });
}

MarkedText to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value);
  return std::move(writer.result);
}

}  // namespace warploom::text::jinja
