#pragma once

#include <string_view>

#include "text/jinja/value.h"

namespace warploom::text::jinja {

/// Any binary operator but "and" and "or", which may skip their right side.
Value apply_operator(std::string_view symbol, const Value& left, const Value& right);

/// `subject[key]`, which is undefined if there is no such item.
Value item_of(const Value& subject, const Value& key);

/// `subject[start:stop:step]`. A bound that is left out is none.
Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step);

/// Where `part` first is in `text`, or npos.
std::size_t search(std::string_view text, std::string_view part);

/// The items as text, with `separator` between them.
MarkedText join(const List& items, const MarkedText& separator);

}  // namespace warploom::text::jinja
