#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "text/jinja/work.h"
#include "text/unicode.h"

namespace warploom::text::jinja {
namespace {

// A template comes with a download, so it must not be able to exhaust memory or the stack.
constexpr std::size_t max_weight = 32 << 20;
constexpr int max_depth = 64;

MarkedText json_string(const MarkedText& text) {
  constexpr std::string_view escaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view letters = "\"\\bfnrt";
  spend(text.size() * item_work);
  std::string json = "\"";
  for (const char byte : text.bytes()) {
    if (const std::size_t at = escaped.find(byte); at != std::string_view::npos) {
      json += {'\\', letters[at]};
    } else if (static_cast<unsigned char>(byte) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      json += byte;
    }
  }
  return MarkedText(json + '"', text.has_plain());
}

class JsonWriter {
 public:
  explicit JsonWriter(std::optional<std::int64_t> indent) : indent_(indent) {}

  void write(const Value& value) {
    if (const auto* text = value.as<MarkedText>()) return append(result, json_string(*text));
    if (const auto* flag = value.as<bool>()) return put(*flag ? "true" : "false");
    if (value.is<std::int64_t>()) return append(result, to_text(value));
    if (value.is<None>()) return put("null");
    if (const auto* list = value.as<List>()) {
      return write_all(*list, "[", "]", [&](const Value& item) { write(item); });
    }
    const auto* members = value.as<Members>();
    if (members == nullptr) fail(ErrorKind::bad_data, "cannot write {} as JSON", value.describe());
    write_all(*members, "{", "}", [&](const auto& member) {
      append(result, json_string(MarkedText(member.first, true)));
      put(": ");
      write(member.second);
    });
  }

  MarkedText result;

 private:
  void put(std::string_view bytes) { append(result, MarkedText(bytes)); }

  void start_line() {
    if (!indent_) return;
    const auto width = static_cast<std::size_t>(std::max<std::int64_t>(*indent_, 0));
    check_weight(width);
    check_weight(width * depth_);
    put("\n" + std::string(width * depth_, ' '));
  }

  void write_all(const auto& entries, const char* open, const char* close, auto write_one) {
    put(open);
    ++depth_;
    for (const auto& entry : entries) {
      if (&entry != entries.data()) put(indent_ ? "," : ", ");
      start_line();
      write_one(entry);
    }
    --depth_;
    if (!entries.empty()) start_line();
    put(close);
  }

  std::optional<std::int64_t> indent_;
  std::size_t depth_ = 0;
};

}  // namespace

Value::Value(MarkedText text) : weight_(text.size()) {
  check_weight(weight_);
  spend(step_work + 2 * weight_);  // Each byte has a mark.
  data_ = std::make_shared<const MarkedText>(std::move(text));
}

Value::Value(List items) {
  for (const Value& item : items) hold(item, 0);
  data_ = std::make_shared<const List>(std::move(items));
}

Value::Value(Members members) {
  for (const auto& [key, value] : members) hold(value, key.size());
  data_ = std::make_shared<const Members>(std::move(members));
}

void Value::hold(const Value& part, std::size_t extra) {
  // It could then come to hold itself.
  if (part.is<Namespace>()) fail(ErrorKind::unsupported, "a namespace cannot go in a list or dict");
  spend(item_work + extra);
  weight_ += sizeof(Value) + part.weight_ + extra;
  check_weight(weight_);
  depth_ = std::max(depth_, part.depth_ + 1);
  if (depth_ > max_depth) {
    fail(ErrorKind::unsupported, "a value nests more than {} levels deep", max_depth);
  }
}

std::int64_t Value::integer() const {
  if (const auto* flag = as<bool>()) return *flag ? 1 : 0;
  if (const auto* number = as<std::int64_t>()) return *number;
  fail(ErrorKind::bad_data, "expected an integer, but found {}", describe());
}

const MarkedText& Value::string() const {
  if (const auto* text = as<MarkedText>()) return *text;
  fail(ErrorKind::bad_data, "expected a string, but found {}", describe());
}

List Value::items() const {
  if (const auto* list = as<List>()) {
    spend(list->size() * item_work);
    return *list;
  }
  List items;
  if (const auto* members = as<Members>()) {
    // A key keeps no marks, and may have come from a message.
    for (const auto& member : *members) items.emplace_back(MarkedText(member.first, true));
  } else if (const auto* text = as<MarkedText>()) {
    check_weight(text->size() * sizeof(Value));
    for (std::size_t at = 0; at < text->size(); at += items.back().weight()) {
      items.emplace_back(text->slice(at, first_character(text->bytes().substr(at)).length));
    }
  } else if (!is<Undefined>()) {
    fail(ErrorKind::bad_data, "cannot iterate over {}", describe());
  }
  return items;
}

bool Value::truthy() const {
  if (is<bool>() || is<std::int64_t>()) return integer() != 0;
  return is<Namespace>() || weight_ > 0;  // Only what is empty weighs nothing.
}

std::string Value::describe() const {
  if (const auto* undefined = as<Undefined>()) {
    return fmt::format("the undefined \"{}\"", undefined->name);
  }
  constexpr std::array kinds{"",         "none",   "a boolean", "an integer",
                             "a string", "a list", "a dict",    "a namespace"};
  return kinds[data_.index()];
}

bool operator==(const Value& left, const Value& right) {
  spend(item_work);
  const auto is_number = [](const Value& v) { return v.is<bool>() || v.is<std::int64_t>(); };
  if (is_number(left) && is_number(right)) return left.integer() == right.integer();
  if (left.is<MarkedText>() && right.is<MarkedText>()) {
    return left.string().bytes() == right.string().bytes();
  }
  if (left.is<List>() && right.is<List>()) return *left.as<List>() == *right.as<List>();
  if (left.is<Members>() && right.is<Members>()) {
    const Members& others = *right.as<Members>();
    return left.as<Members>()->size() == others.size() &&
           std::ranges::all_of(*left.as<Members>(), [&](const auto& member) {
             const Value* other = find_member(others, member.first);
             return other != nullptr && *other == member.second;
           });
  }
  if (left.is<Namespace>() && right.is<Namespace>()) {
    return *left.as<Namespace>() == *right.as<Namespace>();
  }
  return (left.is<None>() && right.is<None>()) || (left.is<Undefined>() && right.is<Undefined>());
}

const Value* find_member(const Members& members, std::string_view key) {
  for (const auto& [name, value] : members) {
    spend(item_work + key.size());
    if (name == key) return &value;
  }
  return nullptr;
}

void check_weight(std::size_t weight) {
  if (weight > max_weight) {
    fail(ErrorKind::unsupported, "a value takes more than {} MiB", max_weight >> 20);
  }
}

void append(MarkedText& text, const MarkedText& more) {
  check_weight(text.size() + more.size());
  spend(item_work + 2 * more.size());
  text.append(more);
}

MarkedText to_text(const Value& value) {
  spend(item_work + value.weight());
  if (const auto* text = value.as<MarkedText>()) return *text;
  if (const auto* flag = value.as<bool>()) return MarkedText(*flag ? "True" : "False");
  if (const auto* number = value.as<std::int64_t>()) return MarkedText(std::to_string(*number));
  if (value.is<None>()) return MarkedText("None");
  if (value.is<Undefined>()) return {};
  fail(ErrorKind::unsupported, "printing {} is not supported, except by tojson", value.describe());
}

MarkedText to_json(const Value& value, std::optional<std::int64_t> indent) {
  JsonWriter writer(indent);
  writer.write(value);
  return std::move(writer.result);
}

}  // namespace warploom::text::jinja
