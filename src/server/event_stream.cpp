#include "server/event_stream.h"

#include <utility>

namespace warploom::server {

EventStream::EventStream(std::function<void(EventStream&)> work)
    : thread_([this, work = std::move(work)] {
        work(*this);
        const std::scoped_lock lock(mutex_);
        has_ended_ = true;
        changed_.notify_one();
      }) {}

void EventStream::add(std::string_view data) {
  const std::scoped_lock lock(mutex_);
  text_.append("data: ").append(data).append("\n\n");
  changed_.notify_one();
}

std::string EventStream::take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return has_ended_ || !text_.empty(); });
  return std::exchange(text_, {});
}

}  // namespace warploom::server
