#pragma once

#include <cstdint>

namespace warploom {

/// What a model is doing, as of its latest step.
struct GeneratorLoad {
  std::int64_t running = 0, waiting = 0;  ///< Calls.
  std::int64_t preemptions = 0;           ///< So far: calls that gave up their pages for others.

  /// Of the cache as it has grown: those of running calls, those kept for later prompts, and the
  /// rest.
  std::int64_t used_pages = 0, idle_pages = 0, free_pages = 0;
};

}  // namespace warploom
