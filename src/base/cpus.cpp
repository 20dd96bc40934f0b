#include "base/cpus.h"

#include <cmath>
#include <fstream>

#include "base/cgroups.h"
#include "base/machine.h"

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
