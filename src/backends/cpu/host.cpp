#include "backends/cpu/host.h"

#include <unistd.h>

#include <fstream>

namespace warploom::cpu {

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

std::size_t l2_cache_bytes() {
  const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return bytes > 0 ? bytes : std::size_t{512} << 10;
}

}  // namespace warploom::cpu
