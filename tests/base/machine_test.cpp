#include <pthread.h>

#include <atomic>
#include <fstream>
#include <thread>

#include "base/cpus.h"
#include "base/free_memory.h"
#include "base/parallel.h"
#include "support/support.h"

namespace warploom {
namespace {

class Machine : public testing::Test {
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

TEST_F(Machine, TheCpuQuotaIsAbsentWithoutFilesOrALimit) {
  EXPECT_EQ(cgroup_cpu_quota(root.path()), std::nullopt);
  join_v2_group("/");
  for (const char* text : {"max 100000\n", "", "100000 0\n"}) {
    write("sys/fs/cgroup/cpu.max", text);
    EXPECT_EQ(cgroup_cpu_quota(root.path()), std::nullopt) << text;
  }
}

TEST_F(Machine, TheCpuQuotaIsTheTightestOfAGroupAndThoseAboveIt) {
  join_v2_group("/pods/one/app");
  write("sys/fs/cgroup/pods/cpu.max", "800000 100000\n");
  write("sys/fs/cgroup/pods/one/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/pods/one/app/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/pods/two/cpu.max", "50000 100000\n");
  EXPECT_EQ(cgroup_cpu_quota(root.path()), 2.5);
}

TEST_F(Machine, AVersion1GroupMayBeMountedAsTheTop) {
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

TEST_F(Machine, AQuotaLowersTheThreadCountButNeverRaisesIt) {
  const int unlimited = usable_cpus(root.path());
  join_v2_group("/");
  write("sys/fs/cgroup/cpu.max", "20000 100000\n");
  EXPECT_EQ(usable_cpus(root.path()), 1);
  write("sys/fs/cgroup/cpu.max", "9000000000 100000\n");
  EXPECT_EQ(usable_cpus(root.path()), unlimited);
}

TEST_F(Machine, CachesAndSwapCountOnlyTowardsWhatIsObtainable) {
  write("proc/meminfo",
        "MemTotal: 1000 kB\nMemAvailable: 300 kB\nSwapFree: 50 kB\nAnonPages: 400 kB\n");
  EXPECT_EQ(available_memory_bytes(root.path()), 300 << 10);
  EXPECT_EQ(obtainable_memory_bytes(root.path()), 650 << 10);
}

TEST_F(Machine, MemoryIsWhatTheFullestGroupAboveLeaves) {
  join_v2_group("/pods/one/app");
  write("sys/fs/cgroup/pods/memory.max", "9000\n");
  write("sys/fs/cgroup/pods/memory.stat", "anon_thp 1\nanon 7000\nfile 2000\n");
  write("sys/fs/cgroup/pods/one/memory.max", "5000\n");
  write("sys/fs/cgroup/pods/one/memory.stat", "anon 1000\n");
  write("sys/fs/cgroup/pods/one/app/memory.max", "max\n");
  EXPECT_EQ(total_memory_bytes(root.path()), 5000);
  EXPECT_EQ(available_memory_bytes(root.path()), 2000);
  EXPECT_EQ(obtainable_memory_bytes(root.path()), 2000);
  write("sys/fs/cgroup/pods/one/memory.stat", "anon 5001\n");
  EXPECT_EQ(obtainable_memory_bytes(root.path()), 0);
}

TEST_F(Machine, MemoryFollowsAVersion1Limit) {
  write("proc/self/mountinfo", "37 36 0:33 / /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
  write("proc/self/cgroup", "4:memory:/job\n0::/\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "8192\n");
  write("sys/fs/cgroup/memory/job/memory.stat", "rss 1\ntotal_rss 4096\n");
  EXPECT_EQ(obtainable_memory_bytes(root.path()), 4096);
}

TEST(ParallelJobs, RunOnTheCallerIfNoThreadCanStart) {
  pthread_attr_t usual, impossible;
  pthread_getattr_default_np(&usual);
  pthread_attr_init(&impossible);
  pthread_attr_setstacksize(&impossible, std::size_t{1} << 60);
  pthread_setattr_default_np(&impossible);
  EXPECT_THROW(std::jthread([] {}), std::system_error);
  std::atomic<std::size_t> total = 0;
  EXPECT_NO_THROW(for_each_in_parallel(5, 4, [&](std::size_t job) { total += job; }));
  EXPECT_EQ(total, 10);
  pthread_setattr_default_np(&usual);
  pthread_attr_destroy(&usual);
  pthread_attr_destroy(&impossible);
}

}  // namespace
}  // namespace warploom
