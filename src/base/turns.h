#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>

namespace warploom {

/// A mutex that is given out in the order in which it was asked for, so that nobody starves.
class Turns {
 public:
  /// Waits for the caller's turn, and calls `check` every `interval` meanwhile. If that throws, the
  /// caller has left the line.
  std::unique_lock<Turns> take(std::chrono::milliseconds interval,
                               const std::function<void()>& check);

  void unlock();

 private:
  std::mutex mutex_;
  std::list<std::condition_variable> line_;  ///< The first has the turn.
};

}  // namespace warploom
