#pragma once

// Work on the host with arrays [rows, columns, channels].

#include <cstdint>
#include <functional>

#include "warploom/array.h"

namespace warploom::flux2 {

/// A size, or a place counted from the top left.
struct Grid {
  std::int64_t area() const { return rows * columns; }
  Grid operator*(std::int64_t factor) const { return {rows * factor, columns * factor}; }
  bool operator==(const Grid&) const = default;

  std::int64_t rows = 0;
  std::int64_t columns = 0;
};

Array crop(const Array& array, Grid corner, Grid size);

/// Cuts a grid into tiles. Each lies in a window that has a margin around it, or ends with the
/// grid. All windows have one size, and so one executable.
class Tiling {
 public:
  Tiling() = default;
  Tiling(Grid whole, std::int64_t side, std::int64_t margin);

  Grid window() const { return window_; }
  std::int64_t count() const;

  /// Joins the tiles of what `transform` makes of each window of `array`. Both arrays may have any
  /// whole number of places for each of the grid's.
  Array map(const Array& array, const std::function<Array(const Array&)>& transform) const;

 private:
  Grid whole_, tile_, window_;
  std::int64_t margin_ = 0;
};

}  // namespace warploom::flux2
