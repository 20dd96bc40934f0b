#pragma once

#include "text/jinja/value.h"

namespace warploom::text::jinja {

/// Where a `for` statement is.
struct Loop {
  List items;
  std::int64_t depth = 0;
  std::int64_t index = 0;
  Value last_checked;  ///< The arguments of the last `loop.changed`.
};

/// The value of `loop`, which follows the state.
Object& loop_object(const std::shared_ptr<Loop>& state);

}  // namespace warploom::text::jinja
