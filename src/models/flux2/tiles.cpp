#include "models/flux2/tiles.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/arithmetic.h"

namespace warploom::flux2 {
namespace {

/// Evenly spread, so that all tiles have one size and so one executable.
std::vector<std::int64_t> starts_along(std::int64_t whole, std::int64_t tile) {
  const std::int64_t gaps = ceil_div(whole - tile, tile - tile / 4);
  std::vector<std::int64_t> starts = {0};
  for (std::int64_t i = 1; i <= gaps; ++i) starts.push_back((whole - tile) * i / gaps);
  return starts;
}

/// A place counts for less the nearer it is to an edge, where the tile lacks its surroundings.
float trust_at(std::int64_t place, std::int64_t size) {
  return static_cast<float>(std::min(place + 1, size - place));
}

/// A weighted mean of the tiles that cover each place.
class Canvas {
 public:
  explicit Canvas(Grid size) : size_(size), weights_(size.area()) {}

  void add(const Array& tile, Grid corner) {
    const Shape& shape = tile.shape();
    if (sums_.size() == 0) sums_ = Array(DType::f32, {size_.rows, size_.columns, shape[2]});
    dtype_ = tile.dtype();
    const Array floats = tile.to(DType::f32);
    const float* next = floats.values<float>().data();
    const std::span<float> sums = sums_.mutable_values<float>();
    for (std::int64_t y = 0; y < shape[0]; ++y) {
      for (std::int64_t x = 0; x < shape[1]; ++x) {
        const float weight = trust_at(y, shape[0]) * trust_at(x, shape[1]);
        const std::int64_t place = (corner.rows + y) * size_.columns + corner.columns + x;
        weights_[place] += weight;
        for (float& sum : sums.subspan(place * shape[2], shape[2])) sum += weight * *next++;
      }
    }
  }

  Array finish() {
    const std::span<float> sums = sums_.mutable_values<float>();
    const std::size_t channels = sums.size() / weights_.size();
    for (std::size_t i = 0; i < sums.size(); ++i) {
      sums[i] /= weights_[i / channels];
      if (!is_float(dtype_)) sums[i] = std::round(sums[i]);
    }
    return sums_.to(dtype_);
  }

 private:
  Grid size_;
  std::vector<float> weights_;
  Array sums_;
  DType dtype_ = DType::f32;
};

}  // namespace

Array crop(const Array& array, Grid corner, Grid size) {
  const Shape& shape = array.shape();
  if (size == Grid{shape[0], shape[1]}) return array;
  Array part(array.dtype(), {size.rows, size.columns, shape[2]});
  const std::size_t place = shape[2] * size_of(array.dtype());
  std::byte* next = part.mutable_bytes().data();
  for (std::int64_t y = corner.rows; y < corner.rows + size.rows; ++y) {
    const auto row =
        array.bytes().subspan((y * shape[1] + corner.columns) * place, size.columns * place);
    next = std::ranges::copy(row, next).out;
  }
  return part;
}

Array blend_tiles(Grid whole, Grid tile, std::int64_t scale,
                  const std::function<Array(Grid corner)>& make) {
  if (tile == whole) return make({});
  Canvas canvas(whole * scale);
  for (const std::int64_t top : starts_along(whole.rows, tile.rows)) {
    for (const std::int64_t left : starts_along(whole.columns, tile.columns)) {
      canvas.add(make({top, left}), Grid{top, left} * scale);
    }
  }
  return canvas.finish();
}

}  // namespace warploom::flux2
