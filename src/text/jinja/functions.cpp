#include <algorithm>
#include <array>
#include <ctime>

#include "base/fail.h"
#include "text/jinja/builtins.h"
#include "text/jinja/work.h"

namespace warploom::text::jinja {
namespace {

Value range(const Call& call) {
  const List bounds = call.bind({"start", "stop", "step"});
  const bool from_zero = bounds[1].is<Undefined>();
  const std::int64_t stop = bounds[from_zero ? 0 : 1].integer();
  const std::int64_t step = bounds[2].is<Undefined>() ? 1 : bounds[2].integer();
  if (step == 0) fail(ErrorKind::bad_data, "the step of a range is zero");
  List numbers;
  for (auto at = from_zero ? 0 : bounds[0].integer(); step > 0 ? at < stop : at > stop;) {
    spend(step_work);
    numbers.emplace_back(at);
    check_weight(numbers.size() * sizeof(Value));
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return numbers;
}

Value new_namespace(const Call& call) {
  if (!call.positional.empty()) {
    fail(ErrorKind::unsupported, "namespace() takes only named arguments");
  }
  const Value members = call.named;  // This refuses a namespace inside another.
  return std::make_shared<Variables>(members.as<Members>()->begin(), members.as<Members>()->end());
}

Value format_now(const Call& call) {
  const MarkedText format = call.bind({"format"})[0].string();
  spend(16 * step_work);
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 256> text{};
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

using Function = Value (*)(const Call&);

Function find_function(std::string_view name) {
  if (name == "range") return range;
  if (name == "namespace") return new_namespace;
  if (name == "strftime_now") return format_now;
  if (name == "raise_exception") return raise_exception;
  return nullptr;
}

}  // namespace

List Call::bind(std::initializer_list<std::string_view> parameters) const {
  if (positional.size() > parameters.size()) {
    fail(ErrorKind::unsupported, "\"{}\" is not supported with {} arguments", name,
         positional.size());
  }
  List values = positional;
  for (const auto* next = parameters.begin() + values.size(); next != parameters.end(); ++next) {
    values.emplace_back(Undefined{std::string(*next)});
  }
  for (const auto& [keyword, value] : named) {
    const auto* parameter = std::ranges::find(parameters, keyword);
    if (parameter == parameters.end()) {
      fail(ErrorKind::unsupported, "the argument \"{}\" of \"{}\" is not supported", keyword, name);
    }
    values[parameter - parameters.begin()] = value;
  }
  return values;
}

bool is_function(std::string_view name) { return find_function(name) != nullptr; }

Value call_function(const Call& call) {
  if (const Function function = find_function(call.name)) return function(call);
  fail(ErrorKind::unsupported, "the function \"{}\" is not supported", call.name);
}

}  // namespace warploom::text::jinja
