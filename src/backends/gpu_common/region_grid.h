#pragma once

#include <cstdint>

#include "compile/kernel.h"

namespace warploom::gpu {

/// How a region is shared among threads. With reductions each row has a team, and otherwise each
/// vector of columns has a thread.
struct RegionGrid {
  std::int64_t team = 1;     ///< A power of two.
  std::int64_t threads = 0;  ///< In a group.
  std::int64_t groups = 0;
};

/// A thread takes `lanes` columns at a time. `plenty_of_rows` fill the device.
RegionGrid grid_of(const compile::Expr& expr, int lanes, std::int64_t plenty_of_rows,
                   std::int64_t max_threads = 1024);

}  // namespace warploom::gpu
