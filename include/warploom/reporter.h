#pragma once

#include <functional>
#include <string_view>

namespace warploom {

struct Progress {
  std::string_view task;
  double done = 0;
  double total = 0;       ///< Zero when unknown.
  std::string_view unit;  ///< Such as "bytes" or "seconds".
};

/// Where the library sends what a person should see; it never prints. Either member may be empty.
struct Reporter {
  std::function<void(std::string_view)> on_warning;
  std::function<void(const Progress&)> on_progress;

  void warn(std::string_view message) const {
    if (on_warning) on_warning(message);
  }
  void progress(const Progress& update) const {
    if (on_progress) on_progress(update);
  }
};

}  // namespace warploom
