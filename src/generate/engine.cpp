#include "generate/engine.h"

#include <algorithm>

namespace warploom::generate {
namespace {

/// Enough to have a batch ready. A job that waits holds its input, such as a window's samples.
constexpr std::size_t queue_depth = 8;

}  // namespace

// The thread starts now: by the first job, a server's workers may have taken all that are allowed.
Engine::Engine(Model& model, bool takes_turns)
    : model_(model), scheduler_(model, takes_turns), thread_(&Engine::serve, this) {}

Engine::~Engine() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  work_.notify_one();
  thread_.join();
}

void Engine::serve() {
  for (bool is_busy = false; await_work(is_busy);) {
    bool has_failed = false;
    try {
      admit();
      is_busy = scheduler_.advance();
    } catch (...) {
      // The device has failed. Later jobs get a new cache.
      for (const Ticket& ticket : running_) ticket.job->error = std::current_exception();
      has_failed = true;
    }
    report(has_failed);
  }
}

bool Engine::await_work(bool is_busy) {
  std::unique_lock lock(mutex_);
  work_.wait(lock, [&] { return stopping_ || is_busy || !waiting_.empty() || !running_.empty(); });
  return !stopping_;
}

// The client with the fewest running jobs goes first, so a short request never queues behind a
// long one.
void Engine::admit() {
  const std::size_t first = running_.size();
  {
    const std::scoped_lock lock(mutex_);
    while (!waiting_.empty() && model_.admits(running_.size(), running_.size() - first)) {
      const auto next = std::ranges::min_element(
          waiting_, {}, [](const Ticket& t) { return t.client->running_; });
      const auto [job, client] = running_.emplace_back(*next);
      waiting_.erase(next);
      queued_ = waiting_.size();
      const auto own = client->lock();
      ++client->running_;
      client->progress_.notify_one();
      scheduler_.add(*job);
    }
  }
  if (running_.size() > first) model_.begin(scheduler_.jobs().subspan(first));
}

void Engine::report(bool has_failed) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(running_, [&](const Ticket& ticket) {
    auto [job, client] = ticket;
    const auto own = client->lock();
    const bool leaves = job->is_over() || client->is_cancelled_;
    if (job->publish() || leaves) {
      client->has_news_ = true;
      client->progress_.notify_one();
    }
    if (!leaves) return false;
    scheduler_.remove(*job);
    std::erase(client->unfinished_, job);
    --client->running_;
    return true;
  });
  if (has_failed) scheduler_.reset();
  load_ = {.running = std::ssize(running_), .preemptions = scheduler_.preemptions()};
  for (const PagePool& pool : scheduler_.cache().pools()) {
    load_.used_pages += pool.used_count();
    load_.idle_pages += pool.idle_count();
    load_.free_pages += pool.free_count();
  }
}

GeneratorLoad Engine::load() {
  const std::scoped_lock lock(mutex_);
  load_.waiting = std::ssize(waiting_);
  return load_;
}

Engine::Client::~Client() {
  {
    const std::scoped_lock lock(engine_.mutex_);
    is_cancelled_ = true;
    std::erase_if(engine_.waiting_, [&](const Ticket& ticket) { return ticket.client == this; });
    engine_.queued_ = engine_.waiting_.size();
  }
  auto own = lock();
  progress_.wait(own, [&] { return running_ == 0; });
}

void Engine::Client::submit(Job& job) {
  const std::scoped_lock both(engine_.mutex_, mutex_);
  unfinished_.push_back(&job);
  engine_.waiting_.push_back({&job, this});
  engine_.queued_ = engine_.waiting_.size();
  engine_.work_.notify_one();
}

bool Engine::Client::is_finished(const Job& job) const {
  const auto own = lock();
  if (std::ranges::count(unfinished_, &job) > 0) return false;
  if (job.error) std::rethrow_exception(job.error);
  return true;
}

bool Engine::Client::is_short_of_work() const {
  return std::ssize(unfinished_) == running_ || engine_.queued_ < queue_depth;
}

bool Engine::Client::has_room() const {
  const auto own = lock();
  return is_short_of_work();
}

void Engine::Client::wait(bool for_room, std::chrono::milliseconds timeout) {
  auto own = lock();
  progress_.wait_for(own, timeout, [&] { return has_news_ || (for_room && is_short_of_work()); });
  has_news_ = false;
}

}  // namespace warploom::generate
