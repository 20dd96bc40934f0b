#pragma once

// The values of a template, which behave as Python's do.

#include <concepts>
#include <cstdint>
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

/// What a missing variable or member reads as: false, empty, and an error to compute with.
struct Undefined {
  std::string name;
};
struct None {};

using List = std::vector<Value>;
using Members = std::vector<std::pair<std::string, Value>>;  ///< A dict, in the order written.
using Variables = std::map<std::string, Value, std::less<>>;

/// The one kind of value that can change, and so carry a result out of a loop.
using Namespace = std::shared_ptr<Variables>;

/// Copies are cheap. The constructors throw for a value that is too large or nests too deeply.
class Value {
 public:
  Value() = default;
  Value(Undefined undefined) : data_(std::move(undefined)) {}
  Value(None none) : data_(none) {}
  template <std::same_as<bool> Flag>
  Value(Flag flag) : data_(flag) {}
  Value(std::int64_t number) : data_(number) {}
  Value(MarkedText text);
  Value(List items);
  Value(Members members);
  Value(Namespace variables) : data_(std::move(variables)) {}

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

  /// These throw if the value is of another kind. A boolean counts as an integer.
  std::int64_t integer() const;
  const MarkedText& string() const;

  /// What a loop visits: items, keys or characters.
  List items() const;

  bool truthy() const;

  /// Such as "a string", for messages.
  std::string describe() const;

  /// Roughly the bytes that a full copy would take, which bounds the work of visiting it.
  std::size_t weight() const { return weight_; }

 private:
  void hold(const Value& part, std::size_t extra);

  std::variant<Undefined, None, bool, std::int64_t, std::shared_ptr<const MarkedText>,
               std::shared_ptr<const List>, std::shared_ptr<const Members>, Namespace>
      data_;
  std::size_t weight_ = 0;
  int depth_ = 0;
};

bool operator==(const Value& left, const Value& right);

const Value* find_member(const Members& members, std::string_view key);

/// Throws if a value of this weight may not exist.
void check_weight(std::size_t weight);

/// Throws before `text` grows too large.
void append(MarkedText& text, const MarkedText& more);

/// As `{{ value }}` prints it.
MarkedText to_text(const Value& value);

/// As Python's json.dumps writes it, on one line unless there is an `indent`.
MarkedText to_json(const Value& value, std::optional<std::int64_t> indent);

}  // namespace warploom::text::jinja
