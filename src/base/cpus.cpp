#include "base/cpus.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>
#include <thread>
#include <vector>

namespace warploom {
namespace {

namespace fs = std::filesystem;

enum class CgroupVersion { v1, v2 };

bool lists_cpu(const std::string& names) {
  return ("," + names + ",").find(",cpu,") != std::string::npos;
}

/// This process's group, from lines such as "4:cpu,cpuacct:/a/b" (v1) and "0::/a/b" (v2).
std::optional<fs::path> own_group(const fs::path& root, CgroupVersion version) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, group)) {
    if (version == CgroupVersion::v2 ? controllers.empty() : lists_cpu(controllers)) return group;
  }
  return std::nullopt;
}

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

struct CgroupMount {
  CgroupVersion version;
  fs::path top_group;  ///< The group that appears at the mount point.
  fs::path point;
};

/// From "id parent device top-group point options... - type source super-options".
std::optional<CgroupMount> parse_cpu_mount(const std::string& line) {
  std::istringstream fields(line);
  std::string skipped;
  std::string top_group;
  std::string point;
  fields >> skipped >> skipped >> skipped >> top_group >> point;
  while (fields >> skipped && skipped != "-") continue;
  std::string type;
  std::string options;
  fields >> type >> skipped >> options;
  if (type == "cgroup2") return CgroupMount{CgroupVersion::v2, top_group, point};
  if (type == "cgroup" && lists_cpu(options))
    return CgroupMount{CgroupVersion::v1, top_group, point};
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
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const std::optional<CgroupMount> mount = parse_cpu_mount(line);
    const std::optional<fs::path> group = mount ? own_group(root, mount->version) : std::nullopt;
    if (!group) continue;
    // The quota of every group above this one applies too.
    std::vector<fs::path> folders{root / mount->point.relative_path()};
    for (const fs::path& name : group->lexically_relative(mount->top_group)) {
      if (name == "..") break;
      folders.push_back(folders.back() / name);
    }
    for (const fs::path& folder : folders) {
      const std::optional<double> quota = quota_in(folder, mount->version);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
    }
  }
  return tightest;
}

int usable_cpus(const fs::path& root) {
  const int allowed = cpus_in_affinity_mask();
  const std::optional<double> quota = cgroup_cpu_quota(root);
  return quota && *quota < allowed ? static_cast<int>(std::ceil(*quota)) : allowed;
}

}  // namespace warploom
