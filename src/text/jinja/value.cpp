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
constexpr int max_value_depth = 64;

constinit thread_local Heap* current_heap = nullptr;

bool are_alike_lists(const Value& left, const Value& right) {
  return left.is<List>() && right.is<List>() && left.flavour() == right.flavour();
}

}  // namespace

Value::Value(MarkedText text, Flavour flavour) : weight_(text.size()), flavour_(flavour) {
  check_weight(weight_);
  spend(step_work + 2 * weight_);  // Each byte has a mark.
  data_ = std::make_shared<const MarkedText>(std::move(text));
}

Value::Value(List items, Flavour flavour) : flavour_(flavour) {
  for (const Value& item : items) hold(item);
  data_ = std::make_shared<const List>(std::move(items));
}

Value::Value(Members members) {
  for (const auto& [key, value] : members) {
    hold(key);
    hold(value);
  }
  data_ = std::make_shared<const Members>(std::move(members));
}

void Value::hold(const Value& part) {
  spend(item_work);
  weight_ += sizeof(Value) + part.weight_;
  check_weight(weight_);
  depth_ = std::max(depth_, part.depth_ + 1);
  if (depth_ > max_value_depth) {
    fail(ErrorKind::unsupported, "a value nests more than {} levels deep", max_value_depth);
  }
}

std::int64_t Value::integer() const {
  if (const auto* flag = as<bool>()) return *flag ? 1 : 0;
  if (const auto* number = as<std::int64_t>()) return *number;
  fail(ErrorKind::bad_data, "expected an integer, but found {}", describe());
}

double Value::number() const {
  if (const auto* real = as<double>()) return *real;
  if (is_integer()) return static_cast<double>(integer());
  fail(ErrorKind::bad_data, "expected a number, but found {}", describe());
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
    spend(members->size() * item_work);
    for (const auto& member : *members) items.push_back(member.first);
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

std::int64_t Value::length() const {
  if (const auto* text = as<MarkedText>()) return count_characters(text->bytes());
  if (const auto* list = as<List>()) return std::ssize(*list);
  if (const auto* members = as<Members>()) return std::ssize(*members);
  if (is<Undefined>()) return 0;
  fail(ErrorKind::bad_data, "{} has no length", describe());
}

bool Value::truthy() const {
  if (is_number()) return number() != 0;
  // Only what is empty weighs nothing.
  return is<Object*>() || flavour_ == Flavour::iterator || weight_ > 0;
}

std::string Value::describe() const {
  if (const auto* undefined = as<Undefined>()) {
    return fmt::format("the undefined \"{}\"", undefined->name);
  }
  if (const Object* held = object()) return std::string(held->kind);
  if (flavour_ == Flavour::tuple) return "a tuple";
  constexpr std::array kinds{"",        "none",     "a boolean", "an integer",
                             "a float", "a string", "a list",    "a dict"};
  return kinds.at(data_.index());
}

List Call::bind(std::initializer_list<std::string_view> parameters) const {
  if (positional.size() > parameters.size()) {
    fail(ErrorKind::bad_data, "\"{}\" takes at most {} arguments", name, parameters.size());
  }
  List values = positional;
  for (const auto* next = parameters.begin() + values.size(); next != parameters.end(); ++next) {
    values.emplace_back(Undefined{std::string(*next)});
  }
  for (const auto& [keyword, value] : named) {
    const auto* parameter = std::ranges::find(parameters, keyword);
    if (parameter == parameters.end()) {
      fail(ErrorKind::bad_data, "\"{}\" takes no argument \"{}\"", name, keyword);
    }
    values[parameter - parameters.begin()] = value;
  }
  return values;
}

Heap::Heap() { current_heap = this; }

Heap::~Heap() { current_heap = nullptr; }

Object& Heap::make(Object object) {
  spend(2 * step_work * (1 + object.attributes.size()));
  return *current_heap->objects_.emplace_back(std::make_unique<Object>(std::move(object)));
}

bool operator==(const Value& left, const Value& right) {
  spend(item_work);
  if (left.is_number() && right.is_number()) return std::is_eq(compare(left, right));
  if (left.is<MarkedText>() && right.is<MarkedText>()) {
    return left.weight() == right.weight() && std::is_eq(compare(left, right));
  }
  if (are_alike_lists(left, right)) return *left.as<List>() == *right.as<List>();
  if (left.is<Members>() && right.is<Members>()) {
    const Members& others = *right.as<Members>();
    return left.as<Members>()->size() == others.size() &&
           std::ranges::all_of(*left.as<Members>(), [&](const auto& member) {
             const Value* other = find_member(others, member.first);
             return other != nullptr && *other == member.second;
           });
  }
  if (left.object() != nullptr) return left.object() == right.object();
  return (left.is<None>() && right.is<None>()) || (left.is<Undefined>() && right.is<Undefined>());
}

std::partial_ordering compare(const Value& left, const Value& right) {
  if (left.is_integer() && right.is_integer()) return left.integer() <=> right.integer();
  if (left.is_number() && right.is_number()) return left.number() <=> right.number();
  if (left.is<MarkedText>() && right.is<MarkedText>()) {
    spend(std::min(left.weight(), right.weight()));
    return left.string().bytes() <=> right.string().bytes();
  }
  if (!are_alike_lists(left, right)) {
    fail(ErrorKind::bad_data, "cannot compare {} with {}", left.describe(), right.describe());
  }
  const List &first = *left.as<List>(), &second = *right.as<List>();
  for (std::size_t at = 0; at < std::min(first.size(), second.size()); ++at) {
    if (first[at] != second[at]) return compare(first[at], second[at]);
  }
  return first.size() <=> second.size();
}

const Value* find_member(const Members& members, const Value& key) {
  for (const auto& [name, value] : members) {
    if (name == key) return &value;
  }
  return nullptr;
}

void set_member(Members& members, const Value& key, Value value) {
  if (key.is<Members>() || (key.is<List>() && key.flavour() != Flavour::tuple)) {
    fail(ErrorKind::bad_data, "{} cannot be a key", key.describe());
  }
  for (auto& member : members) {
    if (member.first != key) continue;
    member.second = std::move(value);
    return;
  }
  members.emplace_back(key, std::move(value));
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

void append(MarkedText& text, std::string_view more) { append(text, MarkedText(more)); }

std::int64_t count_characters(std::string_view text) {
  spend(text.size());
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace warploom::text::jinja
