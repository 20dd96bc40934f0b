// Resizing is separable. Along each axis, a place of the result is a weighted sum of a few places
// of the input. Where it lies is a fraction of integers, so what should be whole is so.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/ops/channels.h"
#include "ops/helpers.h"
#include "warploom/ops/math.h"
#include "warploom/ops/resampling.h"
#include "warploom/ops/shapes.h"

namespace warploom {
namespace {

using namespace ir;
using namespace ops;

constexpr std::int64_t max_term = 1 << 24, max_unrolled_taps = 32;

struct Fraction {
  Dim top, bottom = 1;
};

/// The first convergent of its continued fraction that is the same f32.
Fraction simplest_fraction(double value) {
  check(std::abs(value) <= max_term, "resize", {}, "a scale or an edge of {} is out of range",
        value);
  double top = std::floor(value), bottom = 1, old_top = 1, old_bottom = 0, rest = value - top;
  while (static_cast<float>(top / bottom) != static_cast<float>(value) && rest > 0) {
    const double whole = std::floor(1 / rest);
    if (whole * bottom + old_bottom > max_term) break;
    rest = 1 / rest - whole;
    old_top = std::exchange(top, whole * top + old_top);
    old_bottom = std::exchange(bottom, whole * bottom + old_bottom);
  }
  return {static_cast<std::int64_t>(top), static_cast<std::int64_t>(bottom)};
}

struct Stretch {
  Dim input, output;
  Fraction scale{1}, start{0}, end{1};
  std::optional<double> given_scale;
};

/// As arange. What follows from a constant is worked out once, when the graph is loaded.
Tensor places_up_to(const Dim& count) {
  if (!count.is_number() || count > max_term) return arange(count, DType::i64);
  std::vector<std::int64_t> places(static_cast<std::int64_t>(count));
  std::iota(places.begin(), places.end(), 0);
  return constant(Array({std::ssize(places)}, places));
}

/// Place i of the result lies at (step * i + first) / unit in the input.
struct Mapping {
  Dim step, first, unit;

  Tensor numerators(const Dim& count) const {
    static_cast<void>(4 * (step * count + first + unit));  // Throws if these would overflow.
    return places_up_to(count) * scalar(step) + scalar(first);
  }

  /// The mapping that gives the nearest places when it is rounded down.
  Mapping rounded(Rounding rounding) const {
    switch (rounding) {
      case Rounding::floor: return *this;
      case Rounding::ceil: return {step, first + unit - 1, unit};
      case Rounding::round_prefer_ceil: return {2 * step, 2 * first + unit, 2 * unit};
      default: return {2 * step, 2 * first + unit - 1, 2 * unit};
    }
  }
};

Mapping mapping_of(const Stretch& s, Coordinates coordinates) {
  const auto& [more, fewer] = s.scale;
  const Dim last = max(s.output - 1, 1), has_several = min(s.output - 1, 1);
  switch (coordinates) {
    case Coordinates::half_pixel: return {2 * fewer, fewer - more, 2 * more};
    case Coordinates::half_pixel_symmetric:
      return {2 * fewer, fewer - more + s.input * more - s.output * fewer, 2 * more};
    case Coordinates::pytorch_half_pixel:
      return {2 * fewer, (fewer - more) * has_several, 2 * more};
    case Coordinates::tf_half_pixel_for_nn: return {2 * fewer, fewer, 2 * more};
    case Coordinates::asymmetric: return {fewer, 0, more};
    case Coordinates::align_corners: return {s.input - 1, 0, last};
    case Coordinates::tf_crop_and_resize: break;
  }
  // A single place is in the middle of the crop.
  const Dim start = s.start.top * s.end.bottom * (s.input - 1);
  const Dim span = s.end.top * s.start.bottom * (s.input - 1) - start;
  return {2 * span, 2 * start * last + (1 - has_several) * span,
          2 * s.start.bottom * s.end.bottom * last};
}

/// Whether each element is just repeated `factor` times. The first is typical of all.
bool only_repeats(const Stretch& s, const Dim& factor, const ResizeOptions& options) {
  if (options.coordinates >= Coordinates::align_corners || !factor.is_number() || factor < 1 ||
      !always_equal(s.output, s.input * factor) ||
      !always_equal(s.scale.top, s.scale.bottom * factor)) {
    return false;
  }
  const Mapping m =
      mapping_of({2, 2 * factor, {factor}}, options.coordinates).rounded(options.rounding);
  return m.first >= 0 && m.step * (factor - 1) + m.first < m.unit;
}

/// With a scale such as 0.3, which place is nearest turns on rounding. This is ONNX Runtime's.
Tensor nearest_in_f32(const Stretch& s, double scale, const ResizeOptions& options) {
  using enum Coordinates;
  const Coordinates coordinates = options.coordinates;
  Tensor source = cast(places_up_to(s.output), DType::f32);
  source = (coordinates == asymmetric ? source : source + 0.5) / scale;
  if (coordinates == half_pixel || coordinates == pytorch_half_pixel) source = source - 0.5;
  if (coordinates == pytorch_half_pixel) source = source * min(s.output - 1, 1);
  constexpr double tie = 1e-6;
  Tensor below = floor(source);
  switch (options.rounding) {
    case Rounding::floor: return below;
    case Rounding::ceil: return ceil(source);
    case Rounding::round_prefer_ceil: return below + (source - below >= 0.5 - tie);
    default: return below + (source - below > 0.5 + tie);
  }
}

Tensor nearest(const Tensor& x, int axis, const Stretch& s, const ResizeOptions& options) {
  if (const Dim factor = s.output / s.input; only_repeats(s, factor, options)) {
    return repeat(x, factor, axis);
  }
  const Mapping m = mapping_of(s, options.coordinates).rounded(options.rounding);
  const bool divides_by_scale = options.coordinates < Coordinates::align_corners &&
                                options.coordinates != Coordinates::half_pixel_symmetric;
  const Tensor places = s.given_scale && divides_by_scale
                            ? cast(nearest_in_f32(s, *s.given_scale, options), DType::i64)
                            : m.numerators(s.output) / scalar(m.unit);
  return gather(x, clip(places, 0, s.input - 1), axis);
}

Tensor filter_at(const Tensor& distance, const ResizeOptions& options) {
  if (options.interpolation == Interpolation::linear) return relu(1 - distance);
  const double a = options.cubic_coefficient;
  const Tensor near = ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  const Tensor far = a * (((distance - 5) * distance + 8) * distance - 4);
  return where(distance <= 1, near, where(distance < 2, far, 0));
}

/// The sum of x at `places` [output, taps] along an axis, each times its weight.
Tensor sum_of_taps(const Tensor& x, int axis, const Tensor& places, const Tensor& weights) {
  const Dim& taps = places.dim(1);
  if (!taps.is_number() || taps > max_unrolled_taps) {
    const Tensor factors = reshape(weights, weights.dims() + Dims(x.rank() - 1 - axis, 1));
    return sum(gather(x, places, axis) * factors, {axis + 1});
  }
  const std::vector<Tensor> each_place = unstack(places, 1), each_weight = unstack(weights, 1);
  Tensor y = full({}, 0);
  for (std::size_t tap = 0; tap < each_place.size(); ++tap) {
    y = y + gather(x, each_place[tap], axis) * along(each_weight[tap], axis, x.rank());
  }
  return y;
}

Tensor interpolated(const Tensor& x, int axis, const Stretch& s, const ResizeOptions& options) {
  const DType dtype = working_type(x.dtype());
  const auto& [more, fewer] = s.scale;
  const Fraction widening = options.antialias ? Fraction{max(more, fewer), more} : Fraction{1};
  const int support = options.interpolation == Interpolation::cubic ? 2 : 1;
  const Dim reach = (support * widening.top - 1) / widening.bottom + 1;

  const Mapping m = mapping_of(s, options.coordinates);
  const Tensor numerators = unsqueeze(m.numerators(s.output), 1), unit = scalar(m.unit);
  const Tensor base = floor_divide(numerators, unit);
  const Tensor offsets = arange(2 * reach, DType::i64) + (1 - reach), places = base + offsets;
  const Tensor distances = abs(offsets - cast(numerators - base * unit, dtype) / unit);
  Tensor weights = filter_at(distances * widening.bottom / widening.top, options);
  const Tensor inside = clip(places, 0, s.input - 1);
  if (options.exclude_outside) weights = where(equal(places, inside), weights, 0);
  if (options.exclude_outside || options.antialias) {
    const Tensor total = sum(weights, {1}, true);
    weights = weights / where(equal(total, 0), 1, total);
  }
  return sum_of_taps(x, axis, inside, weights);
}

Tensor resized(const Tensor& x, int axis, const Stretch& s, const ResizeOptions& options) {
  const bool is_whole = s.start.top == 0 && s.end.top == s.end.bottom;
  if (is_whole && always_equal(s.output, s.input) && always_equal(s.scale.top, s.scale.bottom)) {
    return x;
  }
  if (options.interpolation == Interpolation::nearest) return nearest(x, axis, s, options);
  check(is_float(x.dtype()), "resize", {x}, "only floats can be interpolated");
  return interpolated(x, axis, s, options);
}

/// Replaces what a crop takes from outside the input.
Tensor extrapolated(const Tensor& y, int axis, const Stretch& s, const ResizeOptions& options) {
  if (options.coordinates != Coordinates::tf_crop_and_resize) return y;
  const Mapping m = mapping_of(s, options.coordinates);
  const Tensor numerators = along(m.numerators(s.output), axis, y.rank());
  const Tensor inside = logical_and(numerators >= 0, numerators <= scalar((s.input - 1) * m.unit));
  return where(inside, y, options.extrapolation);
}

Stretch stretch_of(const Tensor& x, const ResizedAxis& axis) {
  check(axis.size || axis.scale, "resize", {x}, "axis {} needs a size or a scale", axis.axis);
  const Dim& input = x.dim(axis.axis);
  const Fraction scale =
      axis.scale ? simplest_fraction(*axis.scale) : Fraction{axis.size.value_or(0), input};
  const Dim output = axis.size ? *axis.size : input * scale.top / scale.bottom;
  check(can_fit(1, input) && can_fit(1, output) && can_fit(1, scale.top), "resize", {x},
        "axis {} would go from size {} to {}", axis.axis, input, output);
  return {input,     output, scale, simplest_fraction(axis.start), simplest_fraction(axis.end),
          axis.scale};
}

}  // namespace

Tensor resize_axes(const Tensor& x, const std::vector<ResizedAxis>& axes,
                   const ResizeOptions& options) {
  std::vector<std::optional<Stretch>> stretches(x.rank());
  for (const ResizedAxis& axis : axes) {
    std::optional<Stretch>& stretch = stretches[resolve_axis("resize", x, axis.axis)];
    check(!stretch, "resize", {x}, "axis {} is named twice", axis.axis);
    stretch = stretch_of(x, axis);
  }
  const bool is_image =
      x.rank() >= 3 && (!stretches[1] || always_equal(stretches[1]->output, x.dim(1)));
  if (is_image) std::rotate(stretches.begin() + 1, stretches.begin() + 2, stretches.end());
  Tensor y = is_image ? channels_last(x) : x;
  // The passes over the most elements should move the longest rows: those of the outer axes.
  std::vector<int> order = identity_order(y.rank());
  const auto enlarged = std::ranges::stable_partition(order, [&](int axis) {
    if (!stretches[axis]) return true;
    const auto& [more, fewer] = stretches[axis]->scale;
    return more.is_number() && fewer.is_number() && more <= fewer;
  });
  std::ranges::reverse(enlarged);
  for (const auto pass : {resized, extrapolated}) {
    for (const int axis : order) {
      if (const auto& stretch = stretches[axis]) y = pass(y, axis, *stretch, options);
    }
  }
  y = cast(y, x.dtype());
  return is_image ? channels_first(y) : y;
}

Tensor resize(const Tensor& x, const Dims& sizes, const ResizeOptions& options) {
  std::vector<ResizedAxis> axes;
  for (const Dim& size : sizes) {
    axes.push_back({.axis = static_cast<int>(std::ssize(axes) - std::ssize(sizes)), .size = size});
  }
  return resize_axes(x, axes, options);
}

Tensor rescale(const Tensor& x, const std::vector<double>& scales, const ResizeOptions& options) {
  std::vector<ResizedAxis> axes;
  axes.reserve(scales.size());
  for (const double scale : scales) {
    axes.push_back(
        {.axis = static_cast<int>(std::ssize(axes) - std::ssize(scales)), .scale = scale});
  }
  return resize_axes(x, axes, options);
}

}  // namespace warploom
