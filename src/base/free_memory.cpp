#include "base/free_memory.h"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <optional>
#include <vector>

#include "base/cgroups.h"
#include "base/fail.h"
#include "base/machine.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;

/// Asking the system reads several files, which is too slow for every block.
constexpr std::size_t bytes_between_checks = std::size_t{16} << 20;

std::size_t left_of(std::size_t limit, std::size_t used) { return limit - std::min(limit, used); }

struct GroupLimit {
  std::size_t limit, used;
};

/// Cached files count towards a group's use, but give way, so only anonymous pages are `used`.
std::vector<GroupLimit> group_limits(const fs::path& root, const SystemMemory& system) {
  std::vector<GroupLimit> limits;
  for (const auto& [version, folder] : own_cgroups("memory", root)) {
    const bool is_v2 = version == CgroupVersion::v2;
    std::size_t limit = 0;
    std::ifstream file(folder / (is_v2 ? "memory.max" : "memory.limit_in_bytes"));
    // No limit is written as "max" in v2, and as a huge number in v1.
    if (!(file >> limit) || limit >= system.total) continue;
    const auto used = figure_in(folder / "memory.stat", is_v2 ? "anon" : "total_rss");
    limits.push_back({limit, used.value_or(0)});
  }
  return limits;
}

std::size_t within_cgroups(std::size_t bytes, const fs::path& root, const SystemMemory& system) {
  for (const auto [limit, used] : group_limits(root, system))
    bytes = std::min(bytes, left_of(limit, used));
  return bytes;
}

}  // namespace

std::size_t total_memory_bytes(const fs::path& root) {
  const SystemMemory system = system_memory(root);
  std::size_t bytes = system.total;
  for (const GroupLimit& group : group_limits(root, system)) bytes = std::min(bytes, group.limit);
  return bytes;
}

std::size_t available_memory_bytes(const fs::path& root) {
  const SystemMemory system = system_memory(root);
  return within_cgroups(system.available, root, system);
}

std::size_t obtainable_memory_bytes(const fs::path& root) {
  const SystemMemory system = system_memory(root);
  return within_cgroups(system.unused, root, system) + system.free_swap;
}

void require_host_memory(std::size_t bytes) {
  static std::atomic<std::size_t> unchecked = 0;
  if (bytes < left_of(bytes_between_checks, unchecked.fetch_add(bytes))) return;
  const std::size_t room = left_of(obtainable_memory_bytes(), bytes_between_checks);
  if (bytes > room) {
    fail(ErrorKind::out_of_memory,
         "cannot allocate {} bytes of host memory: this process can have only {} more", bytes,
         room);
  }
  unchecked = 0;
}

void release_free_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace warploom
