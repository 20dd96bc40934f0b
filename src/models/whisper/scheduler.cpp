#include "models/whisper/scheduler.h"

#include <algorithm>
#include <numeric>

namespace warploom::whisper {
namespace {

/// Enough to fill the encoder's batch twice. Each waiting window holds its samples.
constexpr std::size_t queue_depth = 8;

/// The lowest first, so that memory which is not needed is never touched.
std::int32_t take(std::vector<std::int32_t>& free) {
  std::iter_swap(std::ranges::min_element(free), free.end() - 1);
  const std::int32_t taken = free.back();
  free.pop_back();
  return taken;
}

std::vector<std::int32_t> all_below(int count) {
  std::vector<std::int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

/// A failure here concerns one window, and leaves the others running.
template <typename Action>
void for_job(Scheduler::Job& job, const Action& action) {
  try {
    action();
  } catch (...) {
    job.error = std::current_exception();
  }
}

bool is_over(const Scheduler::Job& job) { return job.error || job.decoder.done(); }

}  // namespace

Scheduler::~Scheduler() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  work_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Scheduler::serve() {
  while (await_work()) {
    try {
      const std::size_t first = running_.size();
      seat_jobs();
      begin_jobs(first);
      step();
    } catch (...) {
      // The device has failed. Later windows get new caches.
      for (Job* job : running_) job->error = std::current_exception();
      listener_.reset();
    }
    return_jobs();
  }
}

bool Scheduler::await_work() {
  std::unique_lock lock(mutex_);
  work_.wait(lock, [&] { return stopping_ || !waiting_.empty() || !running_.empty(); });
  return !stopping_;
}

void Scheduler::return_jobs() {
  const std::scoped_lock lock(mutex_);
  const std::size_t count = std::erase_if(running_, [&](Job* job) {
    if (!is_over(*job) && !job->client->cancelled_) return false;
    free_windows_.push_back(job->seat.window);
    free_slots_.insert(free_slots_.end(), job->seat.slots.begin(), job->seat.slots.end());
    job->returned = true;
    job->client->has_news_ = true;
    --job->client->running_;
    return true;
  });
  if (count > 0) progress_.notify_all();
}

// The request with the fewest running windows goes first, so a short one never queues behind a
// long one. One batch of the encoder is seated at a time, so running windows are not held up for
// long.
void Scheduler::seat_jobs() {
  const std::scoped_lock lock(mutex_);
  for (int seated = 0; seated < capacity_.heard_at_once && !waiting_.empty(); ++seated) {
    const auto next = std::ranges::min_element(
        waiting_, {}, [](const Job* job) { return job->client->running_; });
    Job& job = **next;
    const int beams = job.decoder.most_beams();
    if (running_.empty() && beams > capacity_.beams) {
      listener_.reset();
      capacity_ = model_.capacity(beams);
      free_windows_ = all_below(capacity_.windows);
      free_slots_ = all_below(capacity_.rows);
    }
    if (free_windows_.empty() || std::ssize(free_slots_) < beams) return;
    job.seat.window = take(free_windows_);
    job.seat.spare_window = capacity_.windows;
    for (int beam = 0; beam < beams; ++beam) job.seat.slots.push_back(take(free_slots_));
    running_.push_back(&job);
    waiting_.erase(next);
    --job.client->waiting_;
    ++job.client->running_;
    progress_.notify_all();
  }
}

void Scheduler::begin_jobs(std::size_t first) {
  const std::span<Job*> jobs = std::span(running_).subspan(first);
  if (jobs.empty()) return;
  if (!listener_) listener_ = model_.open(capacity_);
  std::vector<Sound> sounds;
  for (const Job* job : jobs) sounds.push_back({job->decoder.samples(), job->seat.window});
  listener_->hear(sounds);
  for (Job* job : jobs) for_job(*job, [&] { job->decoder.begin(*listener_, job->seat); });
}

void Scheduler::step() {
  rows_.clear();
  int beams = 1;
  for (Job* job : running_) {
    const std::size_t first = rows_.size();
    if (!is_over(*job)) job->decoder.add_rows(rows_);
    job->rows = rows_.size() - first;
    if (job->rows > 0) beams = std::max(beams, job->decoder.beams());
  }
  if (rows_.empty()) return;
  std::span<const Choices> choices = listener_->step(rows_, beams);
  for (Job* job : running_) {
    if (job->rows == 0) continue;
    for_job(*job, [&] { job->decoder.advance(*listener_, choices.first(job->rows)); });
    choices = choices.subspan(job->rows);
  }
}

Scheduler::Client::~Client() {
  std::unique_lock lock(scheduler_.mutex_);
  cancelled_ = true;
  std::erase_if(scheduler_.waiting_, [&](const Job* job) { return job->client == this; });
  scheduler_.progress_.wait(lock, [&] { return running_ == 0; });
}

void Scheduler::Client::submit(Job& job) {
  const std::scoped_lock lock(scheduler_.mutex_);
  if (!scheduler_.thread_.joinable())
    scheduler_.thread_ = std::thread(&Scheduler::serve, &scheduler_);
  job.client = this;
  scheduler_.waiting_.push_back(&job);
  ++waiting_;
  scheduler_.work_.notify_one();
}

bool Scheduler::Client::is_finished(const Job& job) const {
  const std::scoped_lock lock(scheduler_.mutex_);
  if (job.returned && job.error) std::rethrow_exception(job.error);
  return job.returned;
}

bool Scheduler::Client::is_short_of_work() const {
  return waiting_ == 0 || scheduler_.waiting_.size() < queue_depth;
}

bool Scheduler::Client::has_room() const {
  const std::scoped_lock lock(scheduler_.mutex_);
  return is_short_of_work();
}

void Scheduler::Client::wait(bool for_room, std::chrono::milliseconds timeout) {
  std::unique_lock lock(scheduler_.mutex_);
  scheduler_.progress_.wait_for(lock, timeout,
                                [&] { return has_news_ || (for_room && is_short_of_work()); });
  has_news_ = false;
}

}  // namespace warploom::whisper
