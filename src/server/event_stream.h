#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

namespace warploom::server {

/// Makes server-sent events on a thread of its own. The work so never waits for a slow client, and
/// an error before the first event can still be given its HTTP status.
class EventStream {
 public:
  /// `work` must not throw. The destructor waits for it.
  explicit EventStream(std::function<void(EventStream&)> work);

  void add(std::string_view data);

  /// Waits for events, and returns all that have come. Empty once the work has ended.
  std::string take();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string text_;
  bool has_ended_ = false;
  std::jthread thread_;
};

}  // namespace warploom::server
