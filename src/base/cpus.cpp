#include "base/cpus.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>
#include <vector>

#include "base/cgroups.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;

/// No quota is written as "max" in v2, and as -1 in v1.
std::optional<double> quota_in(const fs::path& folder, CgroupVersion version) {
  double quota = 0;
  double period = 0;
  if (version == CgroupVersion::v2) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0) return quota / period;
  return std::nullopt;
}

int cpus_in_affinity_mask() {
  // One cpu_set_t holds only 1024 CPUs, and the call fails on a machine with more.
  std::vector<cpu_set_t> mask(16);
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) == 0) return CPU_COUNT_S(bytes, mask.data());
  return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
}

}  // namespace

std::optional<double> cgroup_cpu_quota(const fs::path& root) {
  std::optional<double> tightest;
  for (const auto& [version, folder] : own_cgroups("cpu", root)) {
    const std::optional<double> quota = quota_in(folder, version);
    if (quota && (!tightest || *quota < *tightest)) tightest = quota;
  }
  return tightest;
}

int usable_cpus(const fs::path& root) {
  const int allowed = cpus_in_affinity_mask();
  const std::optional<double> quota = cgroup_cpu_quota(root);
  return quota && *quota < allowed ? static_cast<int>(std::ceil(*quota)) : allowed;
}

}  // namespace warploom
