#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/cpus.h"

namespace warploom {

void for_each_in_parallel(std::size_t count, std::size_t max_threads,
                          const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  const auto take_jobs = [&] {
    try {
      for (std::size_t i = next++; i < count; i = next++) work(i);
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::size_t threads = std::min(count, max_threads);
  if (threads > 1) threads = std::min<std::size_t>(threads, usable_cpus());
  std::vector<std::future<void>> others(std::max<std::size_t>(threads, 1) - 1);
  for (std::future<void>& other : others) other = std::async(on_any_thread, take_jobs);
  take_jobs();
  for (std::future<void>& other : others) other.get();
}

}  // namespace warploom
