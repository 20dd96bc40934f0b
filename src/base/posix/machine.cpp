#include "base/machine.h"

#include <sched.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <thread>
#include <vector>

#include "base/cgroups.h"

namespace warploom {

std::string cpu_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
#if defined(__aarch64__)
  return "AArch64 CPU";
#else
  return "x86-64 CPU";
#endif
}

std::size_t l2_cache_bytes() { return std::max(sysconf(_SC_LEVEL2_CACHE_SIZE), 0L); }

int cpus_in_affinity_mask() {
  // One cpu_set_t holds only 1024 CPUs, and the call fails on a machine with more.
  std::vector<cpu_set_t> mask(16);
  const std::size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) == 0) return CPU_COUNT_S(bytes, mask.data());
  return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
}

SystemMemory system_memory(const std::filesystem::path& root) {
  const auto bytes = [&](std::string_view key, std::size_t otherwise) {
    const std::optional<std::size_t> kib = figure_in(root / "proc/meminfo", key);
    return kib ? *kib << 10U : otherwise;
  };
  const std::size_t total =
      static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  const std::size_t listed = bytes("MemTotal:", total);
  // MemAvailable leaves out caches that do give way, such as ZFS's.
  return {.total = total,
          .available = bytes("MemAvailable:", total),
          .unused = listed - std::min(listed, bytes("AnonPages:", 0)),
          .free_swap = bytes("SwapFree:", 0)};
}

bool may_have_gpu() {
  constexpr std::array nodes{"dri", "nvidia", "nvgpu", "dxg", "mali", "kgsl", "pvr", "galcore"};
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/dev", error)) {
    const std::string name = entry.path().filename();
    const auto is_named = [&](const char* prefix) { return name.starts_with(prefix); };
    if (std::ranges::any_of(nodes, is_named)) return true;
  }
  return static_cast<bool>(error);
}

// Older headers lack these numbers.
#if defined(__x86_64__)
bool request_amx() {
  constexpr int request_permission = 0x1023, tile_data = 18;
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}
#elif defined(__aarch64__)
bool has_dot_products() { return (getauxval(AT_HWCAP) & 1U << 20) != 0; }

bool has_i8mm() { return (getauxval(AT_HWCAP2) & 1U << 13) != 0; }
#endif

}  // namespace warploom
