#pragma once

// Facts about the machine, and about this process's share of it.

#include <cstddef>
#include <filesystem>
#include <string>

namespace warploom::cpu {

std::string cpu_name();
std::size_t physical_memory_bytes();

/// What the system could give without swapping, or what the container's limit leaves if less.
std::size_t available_memory_bytes(const std::filesystem::path& root = "/");

/// The size of one core's L2 cache, or a cautious guess.
std::size_t l2_cache_bytes();

}  // namespace warploom::cpu
