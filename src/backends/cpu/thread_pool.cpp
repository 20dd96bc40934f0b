#include "backends/cpu/thread_pool.h"

#include <algorithm>
#include <system_error>

#include "base/fail.h"

namespace warploom::cpu {
namespace {

constexpr int spins_between_yields = 64;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

}  // namespace

template <typename Condition>
void ThreadPool::Signal::wait_until(const Condition& holds, std::chrono::microseconds spin_time) {
  if (holds()) return;
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  do {
    for (int i = 0; i < spins_between_yields; ++i) {
      if (holds()) return;
      relax();
    }
    // With too few cores, the thread that this one waits for may need this very core.
    std::this_thread::yield();
  } while (std::chrono::steady_clock::now() < deadline);

  ++sleepers_;
  for (int epoch = epoch_; !holds(); epoch = epoch_) epoch_.wait(epoch);
  --sleepers_;
}

void ThreadPool::Signal::notify() {
  if (sleepers_ == 0) return;
  ++epoch_;
  epoch_.notify_all();
}

ThreadPool::ThreadPool(int threads, std::chrono::microseconds spin_time)
    : spin_time_(spin_time), shares_(std::max(threads, 1)) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] { serve(thread); });
    }
  } catch (const std::system_error& error) {
    stop();
    fail(ErrorKind::device, "cannot start {} CPU threads ({}); ask for fewer", threads,
         error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  posted_.notify();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run_job(const Job& job) {
  if (job.count <= 1 || workers_.empty() || busy_.exchange(true)) {
    for (std::int64_t index = 0; index < job.count; ++index) job.call(job.task, index, 0);
    return;
  }
  job_ = job;
  unfinished_.store(job.count, std::memory_order_relaxed);
  for (int thread = 0; thread < threads(); ++thread) {
    const std::int64_t size = share_start(job.count, thread + 1) - share_start(job.count, thread);
    if (size > 0) shares_[thread].left.store(size, std::memory_order_release);
  }
  ++jobs_posted_;
  posted_.notify();
  claim_tasks(0);
  finished_.wait_until([this] { return unfinished_ == 0; }, spin_time_);
  busy_ = false;
}

void ThreadPool::claim_tasks(int thread) {
  for (int turn = 0; turn < threads(); ++turn) {
    const int owner = (thread + turn) % threads();
    std::atomic<std::int64_t>& unclaimed = shares_[owner].left;
    std::int64_t done = 0;
    // Counting down makes a claim right for whichever job is current, however late it comes.
    for (std::int64_t left = unclaimed; left > 0;) {
      if (!unclaimed.compare_exchange_weak(left, left - 1)) continue;
      job_.call(job_.task, share_start(job_.count, owner + 1) - left, thread);
      ++done;
      left = unclaimed;
    }
    if (done > 0 && unfinished_.fetch_sub(done) == done) return finished_.notify();
  }
}

void ThreadPool::serve(int thread) {
  for (std::uint64_t seen = 0; !stopping_;) {
    posted_.wait_until([&] { return jobs_posted_ != seen || stopping_; }, spin_time_);
    seen = jobs_posted_;
    claim_tasks(thread);
  }
}

}  // namespace warploom::cpu
