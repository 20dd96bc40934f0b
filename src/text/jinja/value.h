#pragma once

// The values of a template, which behave as Python's do.

#include <compare>
#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "text/marked_text.h"

namespace warploom::text::jinja {

class Value;
struct Object;

/// What a missing variable or member reads as: false, empty, and an error to compute with.
struct Undefined {
  std::string name;
};
struct None {};

using List = std::vector<Value>;
using Members = std::vector<std::pair<Value, Value>>;  ///< A dict, in the order written.
using Variables = std::map<std::string, Value, std::less<>>;

/// Python's types that are a List or a MarkedText here.
enum class Flavour : std::uint8_t {
  usual,
  tuple,
  group,     ///< What `groupby` gives: a pair of "grouper" and "list".
  iterator,  ///< What `map` and `select` give. It is true even if it is empty.
  markup,    ///< What `safe` and `escape` give. Text that is added to it gets escaped.
};

/// Copies are cheap. The constructors throw for a value that is too large or nests too deeply.
class Value {
 public:
  Value() = default;
  Value(Undefined undefined) : data_(std::move(undefined)) {}
  Value(None none) : data_(none) {}
  template <std::same_as<bool> Flag>
  Value(Flag flag) : data_(flag) {}
  template <std::same_as<double> Real>
  Value(Real number) : data_(number) {}
  Value(std::int64_t number) : data_(number) {}
  Value(MarkedText text, Flavour flavour = Flavour::usual);
  Value(List items, Flavour flavour = Flavour::usual);
  Value(Members members);
  Value(Object& object) : data_(&object) {}

  static Value text(std::string_view bytes) { return MarkedText(bytes); }

  /// Null if the value is of another kind.
  template <typename Kind>
  const Kind* as() const {
    if constexpr (std::same_as<Kind, MarkedText> || std::same_as<Kind, List> ||
                  std::same_as<Kind, Members>) {
      const auto* shared = std::get_if<std::shared_ptr<const Kind>>(&data_);
      return shared == nullptr ? nullptr : shared->get();
    } else {
      return std::get_if<Kind>(&data_);
    }
  }
  template <typename Kind>
  bool is() const {
    return as<Kind>() != nullptr;
  }
  Object* object() const { return is<Object*>() ? *as<Object*>() : nullptr; }
  Flavour flavour() const { return flavour_; }

  /// A boolean counts as an integer.
  bool is_integer() const { return is<bool>() || is<std::int64_t>(); }
  bool is_number() const { return is_integer() || is<double>(); }

  /// For an argument that was left out, or given as none.
  bool is_absent() const { return is<Undefined>() || is<None>(); }

  /// These throw if the value is of another kind.
  std::int64_t integer() const;
  std::int64_t integer_or(std::int64_t fallback) const {
    return is_absent() ? fallback : integer();
  }
  double number() const;
  const MarkedText& string() const;

  /// What a loop visits: items, keys or characters.
  List items() const;
  std::int64_t length() const;

  bool truthy() const;

  /// Such as "a string", for messages.
  std::string describe() const;

  /// Roughly the bytes that a full copy would take, which bounds the work of visiting it.
  std::size_t weight() const { return weight_; }

 private:
  void hold(const Value& part);

  std::variant<Undefined, None, bool, std::int64_t, double, std::shared_ptr<const MarkedText>,
               std::shared_ptr<const List>, std::shared_ptr<const Members>, Object*>
      data_;
  std::size_t weight_ = 0;
  int depth_ = 0;
  Flavour flavour_ = Flavour::usual;
};

struct Call {
  std::string name;
  List positional;
  std::vector<std::pair<std::string, Value>> named;

  /// One value for each parameter, undefined if none was passed. Throws for any other argument.
  List bind(std::initializer_list<std::string_view> parameters) const;
};

/// A namespace, function, macro or loop. Only these can change, and so come to hold themselves.
struct Object {
  std::string_view kind;
  std::function<Value(const Call&)> call;
  Variables attributes;
  std::function<std::optional<Value>(std::string_view)> computed_attribute;
};

constexpr std::string_view namespace_kind = "a namespace";

/// Owns the objects that its thread makes while it lives.
class Heap {
 public:
  Heap();
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  ~Heap();

  static Object& make(Object object);

 private:
  std::vector<std::unique_ptr<Object>> objects_;
};

bool operator==(const Value& left, const Value& right);

/// Throws for values that Python cannot order.
std::partial_ordering compare(const Value& left, const Value& right);

const Value* find_member(const Members& members, const Value& key);
void set_member(Members& members, const Value& key, Value value);

/// Throws if a value of this weight may not exist.
void check_weight(std::size_t weight);

/// Throws before `text` grows too large.
void append(MarkedText& text, const MarkedText& more);
void append(MarkedText& text, std::string_view more);

std::int64_t count_characters(std::string_view text);

}  // namespace warploom::text::jinja
