#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>

#include "capi/boundary.h"
#include "warploom/checkpoint.h"
#include "warploom/device.h"
#include "warploom/options.h"

namespace warploom::capi {

template <typename Function>
struct Callback {
  Function function = nullptr;
  void* user = nullptr;
};

}  // namespace warploom::capi

struct warploom_options {
  std::map<std::string, std::vector<std::string>, std::less<>> values;
  warploom::capi::Callback<warploom_progress_callback> on_progress;
  warploom::capi::Callback<warploom_text_callback> on_text, on_warning;
  std::atomic<bool> cancelled = false;
};

struct warploom_device {
  warploom::Device device;
};

namespace warploom::capi {

/// One call's view of its options. While it lives, it hears of the progress made on its thread.
class Call {
 public:
  /// Throws if the options are cancelled, or have a key that is not among `keys`.
  Call(const warploom_options* options, const std::vector<std::string_view>& keys);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  bool has(std::string_view key) const { return options_.values.contains(key); }

  /// Each leaves `value` as it is if the key was not set. T is a string, a bool or a number.
  template <typename T>
  void read(std::string_view key, T& value) const {
    if (has(key)) parse(key, only_value(key), value);
  }
  template <typename T>
  void read(std::string_view key, std::optional<T>& value) const {
    if (has(key)) read(key, value.emplace());
  }
  template <typename T>
  void read(std::string_view key, std::vector<T>& values) const {
    if (!has(key)) return;
    values.clear();
    for (const std::string& text : options_.values.find(key)->second) {
      parse(key, text, values.emplace_back());
    }
  }

  template <typename T>
  T get(std::string_view key, T fallback) const {
    read(key, fallback);
    return fallback;
  }

  /// The key "seed", for which -1 gives a fresh one.
  void read_seed(std::uint64_t& seed) const;

  Precision precision() const;
  Checkpoint checkpoint(const char* model, std::string_view default_model) const;

  /// It may outlive the call: progress goes to whichever call the thread is then in.
  Reporter reporter() const;

  /// Throws Cancelled if the caller asks for that.
  void report(const Progress& progress) const;
  void emit(std::string_view text) const;

 private:
  const std::string& only_value(std::string_view key) const;

  static void parse(std::string_view key, const std::string& text, std::string& value);
  static void parse(std::string_view key, const std::string& text, bool& value);
  static void parse(std::string_view key, const std::string& text, int& value);
  static void parse(std::string_view key, const std::string& text, std::int64_t& value);
  static void parse(std::string_view key, const std::string& text, std::uint64_t& value);
  static void parse(std::string_view key, const std::string& text, double& value);

  const warploom_options& options_;
  const Call* outer_;
};

}  // namespace warploom::capi
