#pragma once

// This process's share of the machine's memory. `root` stands for "/".

#include <cstddef>
#include <filesystem>

namespace warploom {

/// The machine's memory, or the tightest limit of a cgroup if that is less.
std::size_t total_memory_bytes(const std::filesystem::path& root = "/");

/// What the system could give without swapping, or what a cgroup's limit leaves if that is less.
std::size_t available_memory_bytes(const std::filesystem::path& root = "/");

/// The most that could be had, with every cache dropped and the swap filled.
std::size_t obtainable_memory_bytes(const std::filesystem::path& root = "/");

/// Call this before taking `bytes`. Linux grants memory that it does not have, and kills the
/// process that then touches it; this throws ErrorKind::out_of_memory instead.
void require_host_memory(std::size_t bytes);

/// Returns the heap's free pages to the system. Parsing and compiling leave megabytes of them.
void release_free_heap();

}  // namespace warploom
