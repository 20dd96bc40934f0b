// Each place of the result is a weighted sum of the input around a run-time coordinate.

#include "ir/ops/channels.h"
#include "ops/helpers.h"
#include "warploom/ops/resampling.h"
#include "warploom/ops/shapes.h"

namespace warploom {
namespace {

using namespace ir;
using namespace ops;

/// A whole place along one axis, or a row-major position among several, and its weight.
struct Tap {
  Tensor place, weight;
};
using Taps = std::vector<Tap>;

/// Folds x into [low, low + span].
Tensor reflected(const Tensor& x, double low, const Tensor& span) {
  return low + span - abs(abs(x - low) % (2 * span) - span);
}

Taps taps_around(const Tensor& x, Interpolation interpolation) {
  if (interpolation == Interpolation::nearest) return {{round(x), full({}, 1)}};
  const Tensor base = floor(x), t = x - base;
  if (interpolation == Interpolation::linear) return {{base, 1 - t}, {base + 1, t}};
  constexpr double a = -0.75;
  const auto near = [](const Tensor& d) { return ((a + 2) * d - (a + 3)) * d * d + 1; };
  const auto far = [](const Tensor& d) { return a * (((d - 5) * d + 8) * d - 4); };
  return {{base - 1, far(1 + t)}, {base, near(t)}, {base + 1, near(1 - t)}, {base + 2, far(2 - t)}};
}

/// `coordinate` runs from -1 to 1 over an axis of `size` places.
Taps axis_taps(const Tensor& coordinate, const Dim& size, const GridOptions& options) {
  const double margin = options.align_corners ? 0 : 0.5;
  const Tensor last = scalar(size - 1, coordinate.dtype()), span = last + 2 * margin;
  // NaN, which a span of zero gives too, becomes place 0.
  const auto inside = [&](const Tensor& x) {
    const Tensor y = options.padding == GridPadding::reflection ? reflected(x, -margin, span) : x;
    return where(y > 0, minimum(y, last), 0);
  };
  const bool has_zeros = options.padding == GridPadding::zeros;
  const Tensor x = (coordinate + 1) * (span / 2) - margin;
  Taps taps =
      taps_around(has_zeros || options.interpolation == Interpolation::cubic ? x : inside(x),
                  options.interpolation);
  for (auto& [place, weight] : taps) {
    if (has_zeros) weight = where(equal(place, inside(place)), weight, 0);
    place = cast(inside(place), DType::i64);
  }
  return taps;
}

}  // namespace

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridOptions& options) {
  const int spatial = x.rank() - 2;
  check(spatial >= 1 && spatial <= 3 && grid.rank() == x.rank() && grid.dim(-1) == spatial &&
            can_equal(grid.dim(0), x.dim(0)),
        "grid_sample", {x, grid},
        "needs x [batch, channels, spatial...] and a grid [batch, places..., spatial]");
  const Tensor points = flatten(widened(grid), 1, -2);
  Taps taps{{full({}, 0, DType::i64), full({}, 1)}};
  for (int axis = 0; axis < spatial; ++axis) {
    const Dim& size = x.dim(2 + axis);
    const Taps inner =
        axis_taps(slice(points, 2, spatial - 1 - axis, spatial - axis), size, options);
    Taps joint;
    joint.reserve(taps.size() * inner.size());
    for (const Tap& a : taps) {
      for (const Tap& b : inner) joint.push_back({a.place * size + b.place, a.weight * b.weight});
    }
    taps = std::move(joint);
  }
  const Tensor rows = flatten(channels_last(x), 1, -2);
  Tensor y = full({}, 0);
  for (const Tap& tap : taps) y = y + take_along(rows, tap.place, 1) * tap.weight;
  return channels_first(cast(reshape(y, with_size(grid.dims(), -1, x.dim(1))), x.dtype()));
}

// As sums and not a matmul, whose 16-bit operands would move the points by whole pixels.
Tensor affine_grid(const Tensor& maps, const Dims& sizes, bool align_corners) {
  const int spatial = static_cast<int>(sizes.size());
  check(maps.rank() == 3 && maps.dim(1) == spatial && maps.dim(2) == spatial + 1, "affine_grid",
        {maps}, "needs maps [batch, {}, {}]", spatial, spatial + 1);
  const std::vector<Tensor> columns = unstack(
      reshape(widened(maps), Dims{maps.dim(0)} + Dims(spatial, 1) + Dims{spatial, spatial + 1}),
      -1);
  Tensor grid = columns.back();
  for (int axis = 0; axis < spatial; ++axis) {
    const Dim& size = sizes[axis];
    const Tensor i = arange(size, grid.dtype());
    const Tensor coordinate = align_corners ? 2 * i / max(size - 1, 1) - 1 : (2 * i + 1) / size - 1;
    grid = grid + columns[spatial - 1 - axis] * along(coordinate, 1 + axis, spatial + 2);
  }
  return rounded_like(grid, maps);
}

}  // namespace warploom
