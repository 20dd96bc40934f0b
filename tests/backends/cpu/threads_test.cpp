#include <algorithm>
#include <atomic>
#include <thread>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/thread_pool.h"
#include "support/support.h"

namespace warploom::cpu {
namespace {

using testing::HasSubstr;

/// Whether each of many jobs ran each of its tasks once, and no two at once with one thread number.
bool runs_each_task_once(ThreadPool& pool) {
  std::atomic<bool> right = true;
  for (int job = 0; job < 300; ++job) {
    std::vector<int> runs(job % 23);
    std::vector<std::atomic<bool>> in_use(pool.threads());
    pool.run(std::ssize(runs), [&](std::int64_t index, int thread) {
      if (in_use.at(thread).exchange(true)) right = false;
      ++runs.at(index);
      in_use[thread] = false;
    });
    if (std::ranges::count(runs, 1) != std::ssize(runs)) right = false;
  }
  return right;
}

TEST(ThreadPool, RunsEachTaskOnceWithAnyNumberOfThreads) {
  for (const int threads : {1, 2, 17}) {
    ThreadPool pool(threads);
    EXPECT_TRUE(runs_each_task_once(pool)) << threads;
  }
}

TEST(ThreadPool, ServesSeveralCallersAtOnce) {
  ThreadPool pool(3);
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] { EXPECT_TRUE(runs_each_task_once(pool)); });
  }
}

TEST(ThreadPool, WakesWorkersAndCallersThatSleep) {
  constexpr std::chrono::milliseconds longer_than_spinning{10};
  ThreadPool pool(3);
  std::this_thread::sleep_for(longer_than_spinning);
  std::atomic<int> started = 0;
  std::atomic<int> finished = 0;
  pool.run(3, [&](std::int64_t /*index*/, int thread) {
    ++started;
    while (started < 3) std::this_thread::yield();
    if (thread != 0) std::this_thread::sleep_for(longer_than_spinning);
    ++finished;
  });
  EXPECT_EQ(finished, 3);
}

TEST(CpuThreads, FollowTheAffinityMask) {
  std::jthread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_THAT(runtime::open_cpu_backend({})->info().description, testing::EndsWith(" 1 thread"));
  }).join();
}

TEST(CpuBackend, NamesItsTargetAndRefusesBadOptions) {
  const std::string target = supported_simd_targets().back();
  EXPECT_THAT(open_backend({.threads = 3}, target)->info().description,
              HasSubstr(target + ", 3 threads"));
  EXPECT_THAT(test::error_of([&] { open_backend({.threads = -1}, target); }), HasSubstr("is -1"));
  EXPECT_THAT(test::error_of([] { open_backend({}, "mmx"); }), HasSubstr(target));
}

}  // namespace
}  // namespace warploom::cpu
