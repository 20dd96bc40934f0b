#include "text/jinja/loop.h"

#include "base/fail.h"

namespace warploom::text::jinja {
namespace {

Value cycle(const Loop& loop, const Call& call) {
  if (call.positional.empty()) fail(ErrorKind::bad_data, "loop.cycle() needs an item");
  return call.positional[loop.index % std::ssize(call.positional)];
}

Value changed(Loop& loop, const Call& call) {
  const Value values = call.positional;
  return std::exchange(loop.last_checked, values) != values;
}

std::optional<Value> attribute(const std::shared_ptr<Loop>& state, std::string_view name) {
  const std::int64_t index = state->index, length = std::ssize(state->items);
  if (name == "index0") return index;
  if (name == "index") return index + 1;
  if (name == "revindex0") return length - index - 1;
  if (name == "revindex") return length - index;
  if (name == "first") return Value(index == 0);
  if (name == "last") return Value(index == length - 1);
  if (name == "length") return length;
  if (name == "depth0") return state->depth;
  if (name == "depth") return state->depth + 1;
  if (name == "previtem" && index > 0) return state->items[index - 1];
  if (name == "nextitem" && index + 1 < length) return state->items[index + 1];
  if (name == "cycle") {
    return Heap::make({"a method", [state](const Call& call) { return cycle(*state, call); }});
  }
  if (name == "changed") {
    return Heap::make({"a method", [state](const Call& call) { return changed(*state, call); }});
  }
  return std::nullopt;
}

}  // namespace

Object& loop_object(const std::shared_ptr<Loop>& state) {
  return Heap::make({.kind = "a loop", .computed_attribute = [state](std::string_view name) {
                       return attribute(state, name);
                     }});
}

}  // namespace warploom::text::jinja
