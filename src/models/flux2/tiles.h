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

/// Covers `whole` with tiles that overlap by a quarter or more, and fades each result into its
/// neighbours. `make` gives that of the tile at a corner, `scale` times its size, in f32 or u8.
Array blend_tiles(Grid whole, Grid tile, std::int64_t scale,
                  const std::function<Array(Grid corner)>& make);

}  // namespace warploom::flux2
