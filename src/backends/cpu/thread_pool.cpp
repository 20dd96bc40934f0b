#include "backends/cpu/thread_pool.h"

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

ThreadPool::ThreadPool(int threads, std::chrono::microseconds spin_time) : spin_time_(spin_time) {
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
  unfinished_ = job.count;
  unclaimed_ = job.count;
  posted_.notify();
  claim_tasks(0);
  finished_.wait_until([this] { return unfinished_ == 0; }, spin_time_);
  busy_ = false;
}

void ThreadPool::claim_tasks(int thread) {
  std::int64_t done = 0;
  // Counting down makes a claim right for whichever job is current, however late it comes.
  for (std::int64_t left = unclaimed_; left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    job_.call(job_.task, job_.count - left, thread);
    ++done;
    left = unclaimed_;
  }
  if (done > 0 && unfinished_.fetch_sub(done) == done) finished_.notify();
}

void ThreadPool::serve(int thread) {
  while (!stopping_) {
    posted_.wait_until([this] { return unclaimed_ > 0 || stopping_; }, spin_time_);
    claim_tasks(thread);
  }
}

}  // namespace warploom::cpu
