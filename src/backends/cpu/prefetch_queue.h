#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/simd/loops.h"

namespace warploom::cpu {

/// Cache lines that will be needed soon. The matmul loop prefetches one every few steps, so they
/// arrive while it computes; a burst of prefetches would stall the core as the loads themselves do.
class PrefetchQueue {
 public:
  using Line = const std::byte*;

  /// The lines that a workspace should have room for.
  static constexpr std::int64_t capacity = 2048;

  explicit PrefetchQueue(Line* room) : room_(room), end_(room), pending_{room, room} {}

  void clear() { *this = PrefetchQueue(room_); }

  /// Adds `rows` stretches of `bytes` bytes, `stride` bytes apart. What does not fit is left out.
  void add(const void* first, std::int64_t bytes, std::int64_t rows = 1, std::int64_t stride = 0) {
    Line* end = end_;
    for (std::int64_t row = 0; row < rows; ++row) {
      if ((end - room_) * cache_line + bytes > capacity * cache_line) break;
      const std::byte* start = static_cast<Line>(first) + row * stride;
      for (std::int64_t byte = 0; byte < bytes; byte += cache_line) *end++ = start + byte;
    }
    pending_.end = end_ = end;
  }

  PendingLines* pending() { return &pending_; }

 private:
  Line* room_;
  Line* end_;
  PendingLines pending_;
};

}  // namespace warploom::cpu
