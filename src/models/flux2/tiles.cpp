#include "models/flux2/tiles.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace warploom::flux2 {
namespace {

void copy_part(const Array& from, Grid corner, Grid size, Array& to, Grid place) {
  const std::size_t bytes = from.shape()[2] * size_of(from.dtype());
  std::byte* out = to.mutable_bytes().data();
  for (std::int64_t y = 0; y < size.rows; ++y) {
    std::copy_n(&from.bytes()[((corner.rows + y) * from.shape()[1] + corner.columns) * bytes],
                size.columns * bytes,
                out + ((place.rows + y) * to.shape()[1] + place.columns) * bytes);
  }
}

}  // namespace

Array crop(const Array& array, Grid corner, Grid size) {
  const Shape& shape = array.shape();
  if (size == Grid{shape[0], shape[1]}) return array;
  Array part(array.dtype(), {size.rows, size.columns, shape[2]});
  copy_part(array, corner, size, part, {});
  return part;
}

Tiling::Tiling(Grid whole, std::int64_t side, std::int64_t margin)
    : whole_(whole), margin_(margin) {
  // Tiles of nearly one size waste least.
  const auto tile_of = [&](std::int64_t length) {
    return side + 2 * margin >= length ? length : ceil_div(length, ceil_div(length, side));
  };
  tile_ = {tile_of(whole.rows), tile_of(whole.columns)};
  window_ = {std::min(whole.rows, tile_.rows + 2 * margin),
             std::min(whole.columns, tile_.columns + 2 * margin)};
}

std::int64_t Tiling::count() const {
  return ceil_div(whole_.rows, tile_.rows) * ceil_div(whole_.columns, tile_.columns);
}

Array Tiling::map(const Array& array, const std::function<Array(const Array&)>& transform) const {
  const std::int64_t in_scale = array.shape()[0] / whole_.rows;
  Array result;
  for (std::int64_t top = 0; top < whole_.rows; top += tile_.rows) {
    for (std::int64_t left = 0; left < whole_.columns; left += tile_.columns) {
      const Grid corner{
          std::clamp<std::int64_t>(top - margin_, 0, whole_.rows - window_.rows),
          std::clamp<std::int64_t>(left - margin_, 0, whole_.columns - window_.columns)};
      const Array made = transform(crop(array, corner * in_scale, window_ * in_scale));
      const std::int64_t scale = made.shape()[0] / window_.rows;
      if (result.size() == 0) {
        result =
            Array(made.dtype(), {whole_.rows * scale, whole_.columns * scale, made.shape()[2]});
      }
      const Grid size{std::min(tile_.rows, whole_.rows - top),
                      std::min(tile_.columns, whole_.columns - left)};
      copy_part(made, Grid{top - corner.rows, left - corner.columns} * scale, size * scale, result,
                Grid{top, left} * scale);
    }
  }
  return result;
}

}  // namespace warploom::flux2
