#include "base/machine.h"

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "base/parse.h"
#include "base/windows/system.h"

namespace warploom {

std::string cpu_name() {
  std::array<char, 256> name{};
  DWORD size = name.size();
  RegGetValueA(HKEY_LOCAL_MACHINE, R"(HARDWARE\DESCRIPTION\System\CentralProcessor\0)",
               "ProcessorNameString", RRF_RT_REG_SZ, nullptr, name.data(), &size);
  return name[0] == '\0' ? "x86-64 CPU" : std::string(trim(name.data()));
}

std::size_t l2_cache_bytes() {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(bytes / sizeof parts[0]);
  if (!GetLogicalProcessorInformation(parts.data(), &bytes)) return 0;
  for (const SYSTEM_LOGICAL_PROCESSOR_INFORMATION& part : parts) {
    if (part.Relationship == RelationCache && part.Cache.Level == 2) return part.Cache.Size;
  }
  return 0;
}

int cpus_in_affinity_mask() {
  DWORD_PTR own = 0, all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
  // The mask is empty for a process that spans groups of processors.
  return own != 0 ? std::popcount(own)
                  : static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
}

SystemMemory system_memory(const std::filesystem::path& /*root*/) {
  MEMORYSTATUSEX status{.dwLength = sizeof status};
  GlobalMemoryStatusEx(&status);
  // Windows itself refuses memory that it does not have, and may grow its swap to grant it.
  return {.total = status.ullTotalPhys,
          .available = status.ullAvailPhys,
          .unused = status.ullTotalPhys,
          .free_swap = status.ullAvailPageFile};
}

bool may_have_gpu() { return true; }

// A thread's first use would have to be announced.
bool request_amx() { return false; }

}  // namespace warploom
