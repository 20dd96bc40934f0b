#include <algorithm>
#include <atomic>
#include <fstream>
#include <thread>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/host.h"
#include "backends/cpu/thread_pool.h"
#include "base/cpus.h"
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

class CgroupQuota : public testing::Test {
 protected:
  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  }

  void join_v2_group(const std::string& group) const {
    write("proc/self/mountinfo",
          "27 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
          "36 27 0:32 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    write("proc/self/cgroup", "0::" + group + "\n");
  }

  test::TemporaryFolder root;
};

TEST_F(CgroupQuota, IsAbsentWithoutFilesOrALimit) {
  EXPECT_EQ(cgroup_cpu_quota(root.path()), std::nullopt);
  join_v2_group("/");
  for (const char* text : {"max 100000\n", "", "100000 0\n"}) {
    write("sys/fs/cgroup/cpu.max", text);
    EXPECT_EQ(cgroup_cpu_quota(root.path()), std::nullopt) << text;
  }
}

TEST_F(CgroupQuota, IsTheTightestOfAGroupAndThoseAboveIt) {
  join_v2_group("/pods/one/app");
  write("sys/fs/cgroup/pods/cpu.max", "800000 100000\n");
  write("sys/fs/cgroup/pods/one/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/pods/one/app/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/pods/two/cpu.max", "50000 100000\n");
  EXPECT_EQ(cgroup_cpu_quota(root.path()), 2.5);
}

TEST_F(CgroupQuota, FindsAVersion1GroupThatIsMountedAsTheTop) {
  write("proc/self/mountinfo",
        "38 36 0:35 /docker/c1 /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
        "37 36 0:33 /docker/c1 /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n");
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/c1\n0::/\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "150000\n");
  EXPECT_EQ(cgroup_cpu_quota(root.path()), 1.5);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cgroup_cpu_quota(root.path()), std::nullopt);
}

TEST_F(CgroupQuota, LowersTheThreadCountButNeverRaisesIt) {
  const int unlimited = usable_cpus(root.path());
  join_v2_group("/");
  write("sys/fs/cgroup/cpu.max", "20000 100000\n");
  EXPECT_EQ(usable_cpus(root.path()), 1);
  write("sys/fs/cgroup/cpu.max", "9000000000 100000\n");
  EXPECT_EQ(usable_cpus(root.path()), unlimited);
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
