#pragma once

#include <filesystem>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>

#include "warploom/array.h"
#include "warploom/cache.h"
#include "warploom/reporter.h"

namespace warploom::runtime {

enum class CacheKind { kernels, weights, programs };

/// The ahead-of-time cache: one file for each entry, named by the digest of its key. A key must
/// spell out everything that the entry depends on; the library's own build is added to it.
///
/// Entries are renamed into place and checked when read, so none that is half-written or damaged is
/// used. A cache that cannot be written costs one warning, and nothing else. Thread-safe.
class DiskCache {
 public:
  DiskCache(CacheOptions options, Reporter reporter)
      : options_(std::move(options)), reporter_(std::move(reporter)) {}

  /// The entry's bytes as a mapped u8 array, aligned to 64 bytes.
  std::optional<Array> find(CacheKind kind, std::string_view key) const;

  /// `source` is the real path of the file that it was made from, if it is to go when that does.
  void store(CacheKind kind, std::string_view key, std::span<const std::byte> contents,
             std::string_view source = {});

 private:
  void make_room(std::uint64_t bytes);

  CacheOptions options_;
  Reporter reporter_;

  std::mutex mutex_;
  bool failed_ = false;
  std::optional<std::uint64_t> used_bytes_;  ///< As last counted, plus what was stored since.
};

/// Removes the weights that were made from these files, and gives their size.
std::uint64_t drop_weights_of(const std::vector<std::string>& sources, const CacheOptions& options);

}  // namespace warploom::runtime
