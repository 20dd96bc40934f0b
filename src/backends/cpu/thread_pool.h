#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>
#include <vector>

namespace warploom::cpu {

/// Runs the tasks of one job at a time on the caller and on `threads - 1` workers.
///
/// Each thread starts on its own share of the tasks, so that from one kernel to the next it finds
/// the same rows in its cache. It then claims what is left of the others', so a worker that gets no
/// core delays nobody. A caller that finds the pool busy runs its job alone.
class ThreadPool {
 public:
  /// Longer than most gaps between kernels; waking a thread takes tens of microseconds.
  static constexpr std::chrono::microseconds usual_spin_time{200};

  /// A thread that has waited for `spin_time` sleeps.
  explicit ThreadPool(int threads, std::chrono::microseconds spin_time = usual_spin_time);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(shares_.size()); }

  /// Calls `task(index, thread)` for each index below `count`, and waits. `thread` is below
  /// threads(), and differs between calls that overlap. Tasks must not throw. Allocates nothing.
  template <typename Task>
  void run(std::int64_t count, const Task& task) {
    run_job({count, &task, [](const void* erased, std::int64_t index, int thread) {
               (*static_cast<const Task*>(erased))(index, thread);
             }});
  }

 private:
  struct Job {
    std::int64_t count = 0;
    const void* task = nullptr;
    void (*call)(const void* task, std::int64_t index, int thread) = nullptr;
  };

  /// Where threads wait for a condition: they spin for a while, then sleep.
  class Signal {
   public:
    template <typename Condition>
    void wait_until(const Condition& holds, std::chrono::microseconds spin_time);
    /// To be called after the condition has become true. Costs nothing if no thread sleeps.
    void notify();

   private:
    std::atomic<int> sleepers_ = 0;
    std::atomic<int> epoch_ = 0;
  };

  /// The tasks at the end of a thread's share that nobody has claimed.
  struct alignas(128) Share {
    std::atomic<std::int64_t> left = 0;
  };

  std::int64_t share_start(std::int64_t count, int thread) const {
    return (count * thread + threads() - 1) / threads();
  }

  void run_job(const Job& job);
  void claim_tasks(int thread);
  void serve(int thread);
  void stop();

  std::chrono::microseconds spin_time_;
  std::vector<Share> shares_;
  /// Read only by a thread that holds a task, so never while it is being replaced.
  alignas(128) Job job_;
  std::atomic<bool> busy_ = false;
  alignas(128) std::atomic<std::uint64_t> jobs_posted_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(128) std::atomic<std::int64_t> unfinished_ = 0;
  alignas(128) Signal posted_;
  Signal finished_;
  std::vector<std::thread> workers_;
};

}  // namespace warploom::cpu
