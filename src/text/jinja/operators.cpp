#include "text/jinja/operators.h"

#include <algorithm>
#include <compare>
#include <cstring>

#include "base/fail.h"
#include "base/utf8.h"
#include "text/jinja/work.h"

namespace warploom::text::jinja {
namespace {

/// With operands this small, nothing overflows.
std::int64_t small_integer(const Value& value) {
  constexpr std::int64_t limit = std::int64_t{1} << 31;
  const std::int64_t number = value.integer();
  if (number < -limit || number > limit) {
    fail(ErrorKind::unsupported, "arithmetic on {}, which is beyond 2^31, is not supported",
         number);
  }
  return number;
}

std::int64_t arithmetic(std::string_view symbol, std::int64_t left, std::int64_t right) {
  if (symbol == "+") return left + right;
  if (symbol == "-") return left - right;
  if (symbol == "*") return left * right;
  if (symbol != "//" && symbol != "%") {
    fail(ErrorKind::unsupported, "the operator \"{}\" is not supported", symbol);
  }
  if (right == 0) fail(ErrorKind::bad_data, "division by zero");
  const std::int64_t remainder = (left % right + right) % right;  // With the divisor's sign.
  return symbol == "%" ? remainder : (left - remainder) / right;
}

bool is_ordered(std::string_view symbol, const Value& left, const Value& right) {
  const std::strong_ordering order = left.is<MarkedText>()
                                         ? left.string().bytes() <=> right.string().bytes()
                                         : left.integer() <=> right.integer();
  if (std::is_eq(order)) return symbol.ends_with('=');
  return std::is_lt(order) == symbol.starts_with('<');
}

bool contains(const Value& whole, const Value& part) {
  if (!whole.is<MarkedText>()) return std::ranges::count(whole.items(), part) > 0;
  return search(whole.string().bytes(), part.string().bytes()) != std::string_view::npos;
}

MarkedText concatenate(MarkedText left, const MarkedText& right) {
  append(left, right);
  return left;
}

MarkedText repeat(const MarkedText& text, std::int64_t times) {
  MarkedText result;
  for (; times > 0 && text.size() > 0; --times) append(result, text);
  return result;
}

}  // namespace

Value apply_operator(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==" || symbol == "!=") return (left == right) == (symbol == "==");
  if (symbol[0] == '<' || symbol[0] == '>') return is_ordered(symbol, left, right);
  if (symbol == "in") return contains(right, left);
  if (symbol == "~") return concatenate(to_text(left), to_text(right));
  if (symbol == "+" && (left.is<MarkedText>() || right.is<MarkedText>())) {
    return concatenate(left.string(), right.string());
  }
  if (symbol == "+" && left.is<List>() && right.is<List>()) {
    List items = left.items();
    items.insert(items.end(), right.as<List>()->begin(), right.as<List>()->end());
    return items;
  }
  if (symbol == "*" && left.is<MarkedText>()) return repeat(left.string(), right.integer());
  return arithmetic(symbol, small_integer(left), small_integer(right));
}

Value item_of(const Value& subject, const Value& key) {
  const std::string name(to_text(key).bytes());
  constexpr std::size_t longest_shown = 64;
  if (subject.is<Undefined>()) {
    fail(ErrorKind::bad_data, "cannot read \"{}\" of {}", name, subject.describe());
  }
  if (const auto* members = subject.as<Members>(); members != nullptr && key.is<MarkedText>()) {
    if (const Value* member = find_member(*members, name)) return *member;
  } else if (const auto* space = subject.as<Namespace>()) {
    if ((*space)->contains(name)) return (*space)->at(name);
  } else if (subject.is<MarkedText>() && key.is<std::int64_t>()) {
    return item_of(subject.items(), key);
  } else if (const auto* list = subject.as<List>(); list != nullptr && key.is<std::int64_t>()) {
    const std::int64_t index = key.integer() + (key.integer() < 0 ? std::ssize(*list) : 0);
    if (index >= 0 && index < std::ssize(*list)) return (*list)[index];
  }
  return Undefined{repair_utf8(name.substr(0, longest_shown))};
}

Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step) {
  if (!subject.is<List>() && !subject.is<MarkedText>()) {
    fail(ErrorKind::bad_data, "cannot slice {}", subject.describe());
  }
  const std::int64_t stride = step.is<None>() ? 1 : small_integer(step);
  if (stride == 0) fail(ErrorKind::bad_data, "the step of a slice is zero");
  const List items = subject.items();
  const std::int64_t size = std::ssize(items);
  const std::int64_t low = stride > 0 ? 0 : -1;
  const std::int64_t high = low + size;
  const auto place = [&](const Value& bound, std::int64_t fallback) {
    if (bound.is<None>()) return fallback;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? size : 0), low, high);
  };
  const std::int64_t end = place(stop, stride > 0 ? high : low);
  List part;
  for (auto at = place(start, stride > 0 ? low : high); stride > 0 ? at < end : at > end;
       at += stride) {
    part.push_back(items[at]);
  }
  return subject.is<List>() ? Value(std::move(part)) : Value(join(part, {}));
}

// std::string_view::find takes quadratic time at worst.
std::size_t search(std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  const std::size_t at =
      found != nullptr ? static_cast<const char*>(found) - text.data() : text.npos;
  spend(item_work + 4 * std::min(at, text.size()));
  return at;
}

MarkedText join(const List& items, const MarkedText& separator) {
  MarkedText text;
  for (const Value& item : items) {
    if (&item != items.data()) append(text, separator);
    append(text, to_text(item));
  }
  return text;
}

}  // namespace warploom::text::jinja
