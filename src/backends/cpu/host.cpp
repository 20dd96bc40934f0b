#include "backends/cpu/host.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>

namespace warploom::cpu {
namespace {

namespace fs = std::filesystem;

/// The number after `key` in a file of lines such as "MemAvailable: 1024 kB".
std::optional<std::size_t> figure_in(const fs::path& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::string name;
    std::size_t figure = 0;
    if (std::istringstream(line) >> name >> figure && name == key) return figure;
  }
  return std::nullopt;
}

}  // namespace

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

std::size_t physical_memory_bytes() {
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
}

std::size_t available_memory_bytes(const fs::path& root) {
  const std::optional<std::size_t> kib = figure_in(root / "proc/meminfo", "MemAvailable:");
  std::size_t available = kib ? *kib << 10U : physical_memory_bytes();
  // Cached files count towards a group's use, but give way, so only anonymous pages are taken off.
  const auto limit_by = [&](const fs::path& limit_file, std::string_view anonymous) {
    std::size_t limit = 0;
    if (!(std::ifstream(limit_file) >> limit)) return;
    const std::size_t used =
        figure_in(limit_file.parent_path() / "memory.stat", anonymous).value_or(0);
    available = std::min(available, limit - std::min(limit, used));
  };
  limit_by(root / "sys/fs/cgroup/memory.max", "anon");
  limit_by(root / "sys/fs/cgroup/memory/memory.limit_in_bytes", "total_rss");
  return available;
}

std::size_t l2_cache_bytes() {
  const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return bytes > 0 ? bytes : std::size_t{512} << 10;
}

}  // namespace warploom::cpu
