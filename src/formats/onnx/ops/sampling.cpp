// GridSample: each place of the result is a weighted sum of the input around a run-time coordinate.

#include "formats/onnx/operators.h"
#include "ir/ops/channels.h"

namespace warploom::onnx {
namespace {

/// A whole place along one axis, or a row-major position among several, and its weight.
struct Tap {
  Tensor place, weight;
};
using Taps = std::vector<Tap>;

/// Folds x into [low, high].
Tensor reflected(const Tensor& x, double low, double high) {
  if (high <= low) return full(x.shape(), 0);
  const double span = high - low;
  return high - abs(abs(x - low) % (2 * span) - span);
}

Taps taps_around(const Tensor& x, std::string_view mode) {
  if (mode == "nearest") return {{round(x), full({}, 1)}};
  const Tensor base = floor(x), t = x - base;
  if (mode.ends_with("linear")) return {{base, 1 - t}, {base + 1, t}};
  constexpr double a = -0.75;
  const auto near = [](const Tensor& d) { return ((a + 2) * d - (a + 3)) * d * d + 1; };
  const auto far = [](const Tensor& d) { return a * (((d - 5) * d + 8) * d - 4); };
  return {{base - 1, far(1 + t)}, {base, near(t)}, {base + 1, near(1 - t)}, {base + 2, far(2 - t)}};
}

/// `coordinate` runs from -1 to 1 over an axis of `size` places.
Taps axis_taps(const Call& call, const Tensor& coordinate, double size) {
  const std::string_view mode =
      call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const double margin = call.flag("align_corners") ? 0 : 0.5;
  const auto inside = [&](const Tensor& x) {
    const Tensor y = padding == "reflection" ? reflected(x, -margin, size - 1 + margin) : x;
    return where(y > 0, minimum(y, size - 1), 0);
  };
  const Tensor x = (coordinate + 1) * ((size - 1) / 2 + margin) - margin;
  Taps taps = taps_around(padding == "zeros" || mode.ends_with("cubic") ? x : inside(x), mode);
  for (auto& [place, weight] : taps) {
    if (padding == "zeros") weight = where(equal(place, inside(place)), weight, 0);
    place = cast(inside(place), DType::i64);
  }
  return taps;
}

Tensor grid_sample(const Call& call) {
  const Tensor &x = call[0], grid = widened(call[1]);
  const int spatial = x.rank() - 2;
  require(spatial >= 1 && spatial <= 3 && grid.rank() == x.rank() && grid.size(-1) == spatial &&
              grid.size(0) == x.size(0),
          "needs x [batch, channels, spatial...] and a grid [batch, places..., spatial]");
  const Tensor points = reshape(grid, {x.size(0), -1, spatial});
  Taps taps{{full({}, 0, DType::i64), full({}, 1)}};
  for (int axis = 0; axis < spatial; ++axis) {
    const std::int64_t size = x.size(2 + axis);
    // A point lists its coordinates from the last axis to the first.
    const Taps inner = axis_taps(call, slice(points, 2, spatial - 1 - axis, spatial - axis), size);
    Taps joint;
    joint.reserve(taps.size() * inner.size());
    for (const Tap& a : taps) {
      for (const Tap& b : inner) joint.push_back({a.place * size + b.place, a.weight * b.weight});
    }
    taps = std::move(joint);
  }
  const Tensor rows = reshape(ir::channels_last(x), {x.size(0), -1, x.size(1)});
  Tensor y = full({}, 0);
  for (const Tap& tap : taps) y = y + take_along(rows, tap.place, 1) * tap.weight;
  return ir::channels_first(cast(reshape(y, with_size(grid.shape(), -1, x.size(1))), x.dtype()));
}

}  // namespace

Operators sampling_operators() {
  return {{"GridSample", grid_sample, "align_corners mode padding_mode"}};
}

}  // namespace warploom::onnx
