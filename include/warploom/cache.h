#pragma once

// The ahead-of-time cache keeps what is slow to make: GPU binaries and quantised weights. Processes
// may share it, and it may be deleted at any time.

#include <cstdint>
#include <string>
#include <vector>

namespace warploom {

struct CacheOptions {
  /// By default $WARPLOOM_CACHE, or else "warploom" in $XDG_CACHE_HOME or ~/.cache.
  std::string folder;

  /// Past this, the entries used longest ago are removed. 0 turns the cache off.
  std::uint64_t limit_bytes = std::uint64_t{20} << 30;
};

/// Throws if `options` names no folder and the environment gives none.
std::string cache_folder(const CacheOptions& options = {});

struct CacheUsage {
  std::string kind;  ///< "kernels" or "weights".
  std::uint64_t entries = 0;
  std::uint64_t bytes = 0;
};

std::vector<CacheUsage> cache_usage(const CacheOptions& options = {});

/// Removes the entries, and nothing else that is in the folder.
void clear_cache(const CacheOptions& options = {});

}  // namespace warploom
