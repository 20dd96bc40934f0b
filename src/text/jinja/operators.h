#pragma once

#include <string_view>

#include "text/jinja/value.h"

namespace warploom::text::jinja {

/// Any binary operator but "and" and "or", which may skip their right side.
Value apply_operator(std::string_view symbol, const Value& left, const Value& right);

/// `subject[key]` and `subject.name`. Each tries an item and an attribute, in its own order, and is
/// undefined if there is neither.
Value item_of(const Value& subject, const Value& key);
Value attribute_of(const Value& subject, const Value& name);

/// A method, or an attribute of an object; never an item.
std::optional<Value> find_attribute(const Value& subject, std::string_view name);

/// `subject[start:stop:step]`. A bound that is left out is none.
Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step);

/// A number without its fraction.
std::int64_t truncated(const Value& number);

/// Where `part` first is in `text`, or npos.
std::size_t search(std::string_view text, std::string_view part);

/// The items as text, with `separator` between them.
MarkedText join(const List& items, const MarkedText& separator);

MarkedText repeat(const MarkedText& text, std::int64_t times);

}  // namespace warploom::text::jinja
