#include "capi/call.h"

#include <algorithm>
#include <charconv>
#include <random>

namespace warploom::capi {
namespace {

thread_local const Call* current_call = nullptr;

const warploom_options& or_defaults(const warploom_options* options) {
  static const warploom_options defaults{};
  return options != nullptr ? *options : defaults;
}

template <typename T>
void parse_number(std::string_view key, std::string_view text, T& value, const char* kind) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc::result_out_of_range) {
    reject("the option '{}' is '{}', which is out of range", key, text);
  }
  if (error != std::errc() || end != text.data() + text.size()) {
    reject("the option '{}' is '{}', which is not {}", key, text, kind);
  }
}

[[noreturn]] void refuse_key(std::string_view key, const std::vector<std::string_view>& keys) {
  std::string known;
  for (const std::string_view each : keys) known.append(known.empty() ? "" : ", ").append(each);
  reject("this call has no option '{}'; it takes {}", key, known.empty() ? "none" : known);
}

void deliver(const Callback<warploom_text_callback>& callback, std::string_view text) {
  if (callback.function == nullptr) return;
  callback.function(callback.user, std::string(text).c_str(), text.size());
}

}  // namespace

Call::Call(const warploom_options* options, const std::vector<std::string_view>& keys)
    : options_(or_defaults(options)), outer_(current_call) {
  for (const auto& [key, values] : options_.values) {
    if (std::ranges::count(keys, key) == 0) refuse_key(key, keys);
  }
  if (options_.cancelled) throw Cancelled();
  current_call = this;
}

Call::~Call() { current_call = outer_; }

void Call::read_seed(std::uint64_t& seed) const {
  if (get<std::string>("seed", "") != "-1") return read("seed", seed);
  seed = std::random_device()();
}

Precision Call::precision() const { return parse_precision(get<std::string>("precision", "auto")); }

Checkpoint Call::checkpoint(const char* model, std::string_view default_model) const {
  const Checkpoint files(std::string(model != nullptr ? model : default_model), reporter());
  return has("quantize") ? files.quantised(parse_dtype(only_value("quantize"))) : files;
}

Reporter Call::reporter() const {
  const auto warn = [callback = options_.on_warning](std::string_view text) {
    deliver(callback, text);
  };
  const auto report = [](const Progress& progress) {
    if (current_call != nullptr) current_call->report(progress);
  };
  return {.on_warning = warn, .on_progress = report};
}

void Call::report(const Progress& progress) const {
  const auto& [function, user] = options_.on_progress;
  const bool declined = function != nullptr && function(user, std::string(progress.task).c_str(),
                                                        progress.done, progress.total) != 0;
  if (declined || options_.cancelled) throw Cancelled();
}

void Call::emit(std::string_view text) const { deliver(options_.on_text, text); }

const std::string& Call::only_value(std::string_view key) const {
  const std::vector<std::string>& values = options_.values.find(key)->second;
  if (values.size() != 1) reject("the option '{}' takes one value, not {}", key, values.size());
  return values[0];
}

void Call::parse(std::string_view /*key*/, const std::string& text, std::string& value) {
  value = text;
}

void Call::parse(std::string_view key, const std::string& text, bool& value) {
  value = text == "true";
  if (!value && text != "false") reject("the option '{}' is '{}'; use true or false", key, text);
}

void Call::parse(std::string_view key, const std::string& text, int& value) {
  parse_number(key, text, value, "an integer");
}

void Call::parse(std::string_view key, const std::string& text, std::int64_t& value) {
  parse_number(key, text, value, "an integer");
}

void Call::parse(std::string_view key, const std::string& text, std::uint64_t& value) {
  parse_number(key, text, value, "an integer from 0 up");
}

void Call::parse(std::string_view key, const std::string& text, double& value) {
  parse_number(key, text, value, "a number");
}

}  // namespace warploom::capi
