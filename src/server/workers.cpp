#include "server/workers.h"

#include <system_error>

#include "base/fail.h"

namespace warploom::server {

Workers::Workers(int most) : most_(most) {
  threads_.reserve(most_);
  try {
    add_thread();
  } catch (const std::system_error& error) {
    fail(ErrorKind::device, "cannot start a thread for requests ({}); raise the limit on processes",
         error.code().message());
  }
}

void Workers::run(std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  try {
    if (jobs_.size() >= idle_ && threads_.size() < most_) add_thread();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the job waits its turn.
  }
  jobs_.push_back(std::move(job));
  changed_.notify_one();
}

void Workers::add_thread() {
  threads_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
}

void Workers::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  for (;;) {
    ++idle_;
    if (!changed_.wait(lock, stop, [&] { return !jobs_.empty(); })) return;
    --idle_;
    std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job();
    job = nullptr;
    lock.lock();
  }
}

}  // namespace warploom::server
