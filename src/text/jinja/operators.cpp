#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "base/utf8.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/printing.h"
#include "text/jinja/work.h"
#include "text/unicode.h"

namespace warploom::text::jinja {
namespace {

[[noreturn]] void overflow() { fail(ErrorKind::unsupported, "an integer needs more than 64 bits"); }

std::int64_t power(std::int64_t base, std::int64_t exponent) {
  std::int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1 && __builtin_mul_overflow(result, base, &result)) overflow();
    if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) overflow();
  }
  return result;
}

std::int64_t integer_arithmetic(std::string_view symbol, std::int64_t left, std::int64_t right) {
  if (symbol == "**") return power(left, right);
  if (symbol == "//" || symbol == "%") {
    if (right == -1) return symbol == "%" ? 0 : integer_arithmetic("-", 0, left);
    // The remainder has the divisor's sign.
    const bool rounds_down = left % right != 0 && (left < 0) != (right < 0);
    if (symbol == "%") return left % right + (rounds_down ? right : 0);
    return left / right - (rounds_down ? 1 : 0);
  }
  std::int64_t result = 0;
  if (symbol == "+"   ? __builtin_add_overflow(left, right, &result)
      : symbol == "-" ? __builtin_sub_overflow(left, right, &result)
                      : __builtin_mul_overflow(left, right, &result)) {
    overflow();
  }
  return result;
}

double float_arithmetic(std::string_view symbol, double left, double right) {
  if (symbol == "+") return left + right;
  if (symbol == "-") return left - right;
  if (symbol == "*") return left * right;
  if (symbol == "/") return left / right;
  if (symbol == "**") return std::pow(left, right);
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return symbol == "%" ? std::copysign(remainder, right) : std::round((left - remainder) / right);
}

Value arithmetic(std::string_view symbol, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) {
    fail(ErrorKind::bad_data, "cannot apply \"{}\" to {} and {}", symbol, left.describe(),
         right.describe());
  }
  if ((symbol[0] == '/' || symbol == "%") && right.number() == 0) {
    fail(ErrorKind::bad_data, "division by zero");
  }
  const bool gives_fraction = symbol == "/" || (symbol == "**" && right.number() < 0);
  if (left.is_integer() && right.is_integer() && !gives_fraction) {
    return integer_arithmetic(symbol, left.integer(), right.integer());
  }
  return float_arithmetic(symbol, left.number(), right.number());
}

bool is_ordered(std::string_view symbol, const Value& left, const Value& right) {
  const std::partial_ordering order = compare(left, right);
  if (std::is_eq(order)) return symbol.ends_with('=');
  return symbol.starts_with('<') ? std::is_lt(order) : std::is_gt(order);
}

bool contains(const Value& whole, const Value& part) {
  if (const auto* members = whole.as<Members>()) return find_member(*members, part) != nullptr;
  if (const auto* list = whole.as<List>()) return std::ranges::find(*list, part) != list->end();
  if (!whole.is<MarkedText>()) return !whole.items().empty();  // Only undefined has no error.
  return search(whole.string().bytes(), part.string().bytes()) != std::string_view::npos;
}

MarkedText concatenate(MarkedText left, const MarkedText& right) {
  append(left, right);
  return left;
}

Value add(const Value& left, const Value& right) {
  if (left.is<MarkedText>() && right.is<MarkedText>()) {
    if (left.flavour() == right.flavour()) {
      return {concatenate(left.string(), right.string()), left.flavour()};
    }
    return {concatenate(to_escaped(left), to_escaped(right)), Flavour::markup};
  }
  if (!left.is<List>() || !right.is<List>()) return arithmetic("+", left, right);
  List items = left.items();
  items.insert(items.end(), right.as<List>()->begin(), right.as<List>()->end());
  return {std::move(items), left.flavour()};
}

Value multiply(const Value& left, const Value& right) {
  if (left.is_integer() && (right.is<MarkedText>() || right.is<List>())) {
    return multiply(right, left);
  }
  if (left.is<MarkedText>()) return repeat(left.string(), right.integer());
  if (!left.is<List>()) return arithmetic("*", left, right);
  List items;
  for (std::int64_t times = right.integer(); times > 0 && left.length() > 0; --times) {
    std::ranges::move(left.items(), std::back_inserter(items));
    check_weight(items.size() * sizeof(Value));
  }
  return {std::move(items), left.flavour()};
}

/// Where the character number `index` starts, or else the size.
std::size_t offset_of(std::string_view text, std::int64_t index) {
  std::size_t at = 0;
  for (; index > 0 && at < text.size(); --index) at += first_character(text.substr(at)).length;
  spend(4 * at);
  return at;
}

MarkedText characters_between(const MarkedText& text, std::int64_t first, std::int64_t end) {
  const std::size_t start = offset_of(text.bytes(), first);
  return text.slice(start, offset_of(text.bytes().substr(start), end - first));
}

std::optional<Value> find_item(const Value& subject, const Value& key) {
  if (const auto* members = subject.as<Members>()) {
    const Value* member = find_member(*members, key);
    return member != nullptr ? std::optional(*member) : std::nullopt;
  }
  if (!key.is_integer() || (!subject.is<List>() && !subject.is<MarkedText>())) return std::nullopt;
  const std::int64_t length = subject.length();
  const std::int64_t index = key.integer() + (key.integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return std::nullopt;
  if (const auto* list = subject.as<List>()) return (*list)[index];
  return characters_between(subject.string(), index, index + 1);
}

Value missing(const Value& subject, const Value& key) {
  constexpr std::size_t longest_shown = 64;
  const std::string name = key.is<MarkedText>() || key.is_number()
                               ? repair_utf8(to_text(key).bytes().substr(0, longest_shown))
                               : key.describe();
  if (subject.is<Undefined>()) {
    fail(ErrorKind::bad_data, "cannot read \"{}\" of {}", name, subject.describe());
  }
  return Undefined{name};
}

}  // namespace

Value apply_operator(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==" || symbol == "!=") return (left == right) == (symbol == "==");
  if (symbol[0] == '<' || symbol[0] == '>') return is_ordered(symbol, left, right);
  if (symbol == "in" || symbol == "not in") return contains(right, left) == (symbol == "in");
  if (symbol == "~") return concatenate(to_text(left), to_text(right));
  if (symbol == "+") return add(left, right);
  if (symbol == "*") return multiply(left, right);
  if (symbol == "%" && left.is<MarkedText>()) return format_percent(left.string(), right);
  return arithmetic(symbol, left, right);
}

std::optional<Value> find_attribute(const Value& subject, std::string_view name) {
  if (const Object* object = subject.object()) {
    const auto found = object->attributes.find(name);
    if (found != object->attributes.end()) return found->second;
    return object->computed_attribute ? object->computed_attribute(name) : std::nullopt;
  }
  if (subject.flavour() == Flavour::group && subject.length() == 2 &&
      (name == "grouper" || name == "list")) {
    return (*subject.as<List>())[name == "list" ? 1 : 0];
  }
  const Method method = find_method(subject, name);
  if (method == nullptr) return std::nullopt;
  return Heap::make({"a method", [=, own = std::string(name)](const Call& call) {
                       return method(subject, {own, call.positional, call.named});
                     }});
}

Value item_of(const Value& subject, const Value& key) {
  std::optional<Value> found = find_item(subject, key);
  if (!found && key.is<MarkedText>()) found = find_attribute(subject, key.string().bytes());
  return found ? *found : missing(subject, key);
}

Value attribute_of(const Value& subject, const Value& name) {
  std::optional<Value> found = find_attribute(subject, name.string().bytes());
  if (!found) found = find_item(subject, name);
  return found ? *found : missing(subject, name);
}

Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step) {
  if (!subject.is<List>() && !subject.is<MarkedText>()) {
    fail(ErrorKind::bad_data, "cannot slice {}", subject.describe());
  }
  const std::int64_t size = subject.length();
  const std::int64_t stride = std::clamp(step.is<None>() ? 1 : step.integer(), -size - 1, size + 1);
  if (stride == 0) fail(ErrorKind::bad_data, "the step of a slice is zero");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const std::int64_t high = low + size;
  const auto place = [&](const Value& bound, std::int64_t fallback) {
    if (bound.is<None>()) return fallback;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? size : 0), low, high);
  };
  const std::int64_t first = place(start, stride > 0 ? low : high);
  const std::int64_t end = place(stop, stride > 0 ? high : low);
  if (subject.is<MarkedText>() && stride == 1) {
    return characters_between(subject.string(), first, end);
  }
  const List characters = subject.is<List>() ? List() : subject.items();
  const List& items = subject.is<List>() ? *subject.as<List>() : characters;
  List part;
  for (std::int64_t at = first; stride > 0 ? at < end : at > end; at += stride) {
    part.push_back(items[at]);
  }
  return subject.is<List>() ? Value(std::move(part), subject.flavour()) : Value(join(part, {}));
}

std::int64_t truncated(const Value& number) {
  if (number.is_integer()) return number.integer();
  if (!(std::abs(number.number()) < 0x1p63)) overflow();
  return static_cast<std::int64_t>(number.number());
}

// std::string_view::find takes quadratic time at worst.
std::size_t search(std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
#ifdef _WIN32
  const std::size_t at = text.find(part);
#else
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  const std::size_t at =
      found != nullptr ? static_cast<const char*>(found) - text.data() : text.npos;
#endif
  spend(item_work + part.size() + 4 * std::min(at, text.size()));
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

MarkedText repeat(const MarkedText& text, std::int64_t times) {
  MarkedText result;
  for (; times > 0 && text.size() > 0; --times) append(result, text);
  return result;
}

}  // namespace warploom::text::jinja
