#pragma once

#include <functional>
#include <future>
#include <optional>

#include "base/parallel.h"

namespace warploom {

/// Makes the next item of a sequence on another thread, while the caller works on the last.
template <typename T>
class Ahead {
 public:
  /// `make` gives nothing at the end, and is then not called again.
  explicit Ahead(std::function<std::optional<T>()> make)
      : make_(std::move(make)), next_(std::async(on_any_thread, std::ref(make_))) {}
  Ahead(const Ahead&) = delete;
  Ahead& operator=(const Ahead&) = delete;

  /// Throws what `make` threw.
  std::optional<T> take() {
    if (!next_.valid()) return std::nullopt;
    std::optional<T> item = next_.get();
    if (item) next_ = std::async(on_any_thread, std::ref(make_));
    return item;
  }

 private:
  std::function<std::optional<T>()> make_;
  std::future<std::optional<T>> next_;  ///< It waits for its thread as it ends.
};

}  // namespace warploom
