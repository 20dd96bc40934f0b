#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace warploom::runtime {

/// Objects that are kept for their next user. Each size of a Function has its own context, and a
/// driver takes longer to make a queue and host memory for one than a small model runs.
template <typename T>
class Spares {
 public:
  /// One as its last user left it, or else a new one from `arguments`.
  template <typename... Arguments>
  std::shared_ptr<T> take(const Arguments&... arguments) const {
    const std::scoped_lock lock(shelf_->mutex);
    if (shelf_->idle.empty()) shelf_->idle.push_back(std::make_unique<T>(arguments...));
    T* const taken = shelf_->idle.back().release();
    shelf_->idle.pop_back();
    return {taken, [shelf = shelf_](T* used) {
              const std::scoped_lock later(shelf->mutex);
              shelf->idle.emplace_back(used);
            }};
  }

 private:
  struct Shelf {
    std::mutex mutex;
    std::vector<std::unique_ptr<T>> idle;
  };

  std::shared_ptr<Shelf> shelf_ = std::make_shared<Shelf>();  ///< Copies share it.
};

}  // namespace warploom::runtime
