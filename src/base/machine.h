#pragma once

// What the system says of the hardware.

#include <cstddef>
#include <filesystem>
#include <string>

namespace warploom {

std::string cpu_name();

/// The size of one core's L2 cache, or 0 if it is not known.
std::size_t l2_cache_bytes();

/// How many CPUs this process may run on.
int cpus_in_affinity_mask();

struct SystemMemory {
  std::size_t total = 0;
  std::size_t available = 0;  ///< Without swapping.
  std::size_t unused = 0;     ///< With every cache dropped.
  std::size_t free_swap = 0;
};

/// `root` stands for "/".
SystemMemory system_memory(const std::filesystem::path& root);

/// False only if the machine surely has none.
bool may_have_gpu();

#if defined(__x86_64__)
/// Asks for leave to use AMX's registers.
bool request_amx();
#elif defined(__aarch64__)
bool has_dot_products();
bool has_i8mm();
#endif

}  // namespace warploom
