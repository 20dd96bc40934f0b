#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/simd/loops.h"
#include "base/arithmetic.h"

namespace warploom::cpu {

/// Spreads the prefetch of `bytes` bytes evenly over a product of this size.
inline Lookahead look_ahead(const std::byte* start, std::int64_t bytes, std::int64_t rows,
                            std::int64_t depth) {
  const std::int64_t step = ceil_div(bytes, ceil_div(rows, strip_rows) * depth);
  return {start, step, step * depth};
}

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

  /// Makes the bursts long enough for the queue to be worked off by a product of this size.
  void spread_over(std::int64_t rows, std::int64_t panels, std::int64_t depth) {
    constexpr std::int64_t longest_burst = 8;
    const std::int64_t bursts =
        ceil_div(rows, strip_rows) * panels * ceil_div(depth, steps_per_prefetch);
    pending_.burst = std::clamp<std::int64_t>(ceil_div(end_ - room_, bursts), 1, longest_burst);
  }

  PendingLines* pending() { return &pending_; }

 private:
  Line* room_;
  Line* end_;
  PendingLines pending_;
};

}  // namespace warploom::cpu
