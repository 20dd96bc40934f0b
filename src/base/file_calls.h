#pragma once

// What files.cpp needs from the system. These fail as POSIX's calls do: with -1, and errno.

#include <cstdint>
#include <filesystem>
#include <functional>

#include "base/files.h"

namespace warploom::file_calls {

/// No child process inherits the descriptor. `at_once` does not wait for a pipe's other end.
int open(const std::filesystem::path& path, int flags, bool at_once);
int duplicate(int descriptor);

/// Each moves some of the bytes.
std::int64_t read(int descriptor, void* buffer, std::size_t count);
std::int64_t read_at(int descriptor, void* buffer, std::size_t count, std::int64_t offset);
std::int64_t write(int descriptor, const void* bytes, std::size_t count);

int truncate(int descriptor, std::int64_t size);
int sync(int descriptor);
/// errno is EWOULDBLOCK if it would have to wait.
int lock(int descriptor, bool waits);

/// Writes a draft beside `target`, and gives it that name. Throws, and then leaves no draft.
void replace(const std::filesystem::path& target, const std::filesystem::path& shown_as,
             const std::function<void(const File&)>& write);

}  // namespace warploom::file_calls
