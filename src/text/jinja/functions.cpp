#include <fmt/chrono.h>

#include <array>
#include <ctime>

#include "base/fail.h"
#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"
#include "text/jinja/work.h"

namespace warploom::text::jinja {
namespace {

Value range(const Call& call) {
  const List bounds = call.bind({"start", "stop", "step"});
  const bool from_zero = call.positional.size() == 1;
  const std::int64_t stop = bounds[from_zero ? 0 : 1].integer();
  const std::int64_t step = bounds[2].integer_or(1);
  if (step == 0) fail(ErrorKind::bad_data, "the step of a range is zero");
  List numbers;
  for (auto at = from_zero ? 0 : bounds[0].integer(); step > 0 ? at < stop : at > stop;) {
    spend(item_work);
    numbers.emplace_back(at);
    check_weight(numbers.size() * sizeof(Value));
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return numbers;
}

/// From a dict or a list of pairs, and then the named arguments.
Value new_dict(const Call& call) {
  Members members;
  for (const Value& source : call.positional) {
    if (const auto* given = source.as<Members>()) {
      members = *given;
      continue;
    }
    for (const Value& entry : source.items()) {
      const List pair = entry.items();
      if (pair.size() != 2) fail(ErrorKind::bad_data, "{}() needs pairs", call.name);
      set_member(members, pair[0], pair[1]);
    }
  }
  // A name that was unpacked from a dict may have come from a message.
  for (const auto& [name, value] : call.named) set_member(members, MarkedText(name, true), value);
  return members;
}

Value new_namespace(const Call& call) {
  const Value members = new_dict(call);
  Object object{namespace_kind};
  for (const auto& [name, value] : *members.as<Members>()) {
    spend(name.weight());
    object.attributes.emplace(name.string().bytes(), value);
  }
  return Heap::make(std::move(object));
}

Value new_cycler(const Call& call) {
  if (call.positional.empty()) fail(ErrorKind::bad_data, "cycler() needs an item");
  const Value items = call.positional;
  const auto place = std::make_shared<std::size_t>(0);
  const auto current = [=] { return (*items.as<List>())[*place % items.as<List>()->size()]; };
  Object cycler{"a cycler"};
  cycler.attributes["next"] = Heap::make({"a method", [=](const Call& /*call*/) {
                                            Value item = current();
                                            ++*place;
                                            return item;
                                          }});
  cycler.attributes["reset"] = Heap::make({"a method", [=](const Call& /*call*/) -> Value {
                                             *place = 0;
                                             return None{};
                                           }});
  cycler.computed_attribute = [=](std::string_view name) {
    return name == "current" ? std::optional(current()) : std::nullopt;
  };
  return Heap::make(std::move(cycler));
}

Value new_joiner(const Call& call) {
  const Value separator = call.bind({"sep"})[0];
  return Heap::make({"a joiner", [=, is_used = false](const Call& /*call*/) mutable {
                       if (!std::exchange(is_used, true)) return Value::text("");
                       return separator.is<Undefined>() ? Value::text(", ") : separator;
                     }});
}

Value format_now(const Call& call) {
  const MarkedText format = to_text(call.bind({"format"})[0]);
  spend(16 * step_work);
  const std::tm local = fmt::localtime(std::time(nullptr));
  std::array<char, 1024> text{};
  const std::size_t length =
      std::strftime(text.data(), text.size(), std::string(format.bytes()).c_str(), &local);
  if (length == 0 && format.size() > 0) {
    fail(ErrorKind::unsupported, "strftime_now() gives at most {} bytes", text.size() - 1);
  }
  return MarkedText({text.data(), length}, format.has_plain());
}

Value raise_exception(const Call& call) {
  reject("the template rejects this chat: {}", to_text(call.bind({"message"})[0]).bytes());
}

}  // namespace

Variables global_functions() {
  const auto function = [](Value (*call)(const Call&)) -> Value {
    return Heap::make({"a function", call});
  };
  return {{"range", function(range)},
          {"dict", function(new_dict)},
          {"namespace", function(new_namespace)},
          {"cycler", function(new_cycler)},
          {"joiner", function(new_joiner)},
          {"strftime_now", function(format_now)},
          {"raise_exception", function(raise_exception)}};
}

}  // namespace warploom::text::jinja
