#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace warploom::server {

/// Threads that are started as jobs need them. If the system allows no more, jobs wait for those
/// that there are.
class Workers {
 public:
  /// Throws if not even one can start.
  explicit Workers(int most);

  /// The job must not throw.
  void run(std::function<void()> job);

 private:
  void add_thread();
  void serve(const std::stop_token& stop);

  std::size_t most_, idle_ = 0;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::function<void()>> jobs_;
  std::vector<std::jthread> threads_;  ///< Last, so that they end first.
};

}  // namespace warploom::server
