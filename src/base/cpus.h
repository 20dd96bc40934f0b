#pragma once

// This process's share of the machine's CPUs.

#include <filesystem>
#include <optional>

namespace warploom {

/// The CPUs' worth of time that the tightest of this process's cgroups allows, v1 or v2, or nothing
/// if none has a quota. `root` stands for "/".
std::optional<double> cgroup_cpu_quota(const std::filesystem::path& root = "/");

/// The CPUs in the affinity mask, or the quota rounded up if that is less.
int usable_cpus(const std::filesystem::path& root = "/");

}  // namespace warploom
