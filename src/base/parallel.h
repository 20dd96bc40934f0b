#pragma once

#include <cstddef>
#include <functional>
#include <future>

namespace warploom {

/// For std::async: on a new thread or, if the process may start no more, on the one that waits.
constexpr std::launch on_any_thread = std::launch::async | std::launch::deferred;

/// Calls `work` with each index below `count`, on up to `max_threads` threads, the caller's among
/// them. For slow jobs at load time; kernels have their pool. After an error, no further job
/// starts, and it is thrown when those under way have ended.
void for_each_in_parallel(std::size_t count, std::size_t max_threads,
                          const std::function<void(std::size_t)>& work);

}  // namespace warploom
