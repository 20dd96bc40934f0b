// Resizing is separable. Along each axis, a place of the result is a weighted sum of a few places
// of the input, and the tables of both are made here.

#include <algorithm>
#include <cmath>

#include "formats/onnx/operators.h"
#include "ir/ops/channels.h"

namespace warploom::onnx {
namespace {

struct Stretch {
  std::int64_t input = 0, output = 0;
  double scale = 1;
  double start = 0, end = 1;  ///< The region of interest.
};

/// Before opset 11 there were no settings.
bool is_old(const Call& call) { return call.opset < 11 || call.node.op == "Upsample"; }

std::string_view mapping_of(const Call& call) {
  if (is_old(call)) return "asymmetric";
  return call.choice("coordinate_transformation_mode",
                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                      "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
}

/// Where in the input a place of the result lies.
double source_of(std::int64_t index, const Stretch& s, std::string_view mapping) {
  const auto place = static_cast<double>(index), size = static_cast<double>(s.input);
  const double width = s.scale * size, centred = (place + 0.5) / s.scale - 0.5;
  if (mapping == "asymmetric") return place / s.scale;
  if (mapping == "tf_half_pixel_for_nn") return centred + 0.5;
  if (mapping == "pytorch_half_pixel") return s.output > 1 ? centred : 0;
  if (mapping == "half_pixel") return centred;
  if (mapping == "half_pixel_symmetric") {
    return centred + size / 2 * (1 - static_cast<double>(s.output) / width);
  }
  const auto last = static_cast<double>(s.output - 1);
  if (mapping == "align_corners") return last > 0 ? place * (size - 1) / last : 0;
  const double fraction = last > 0 ? place / last : 0.5;
  return (s.start + fraction * (s.end - s.start)) * (size - 1);
}

std::int64_t clamped(double place, const Stretch& s) {
  return static_cast<std::int64_t>(std::clamp(place, 0.0, static_cast<double>(s.input - 1)));
}

Tensor nearest(const Call& call, const Tensor& x, int axis, const Stretch& s) {
  const std::string_view rounding =
      is_old(call) ? (s.scale < 1 ? "ceil" : "floor")
                   : call.choice("nearest_mode",
                                 {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const bool up = rounding == "ceil" || rounding == "round_prefer_floor";
  const double half = rounding.starts_with("round") ? 0.5 : 0;
  const std::int64_t factor = s.output / s.input;
  bool repeats = s.output % s.input == 0;
  const std::string_view mapping = mapping_of(call);
  Integers places(s.output);
  for (std::int64_t i = 0; i < s.output; ++i) {
    // In f32, a place that should be whole is so.
    const double source = static_cast<float>(source_of(i, s, mapping));
    places[i] = clamped(up ? std::ceil(source - half) : std::floor(source + half), s);
    repeats = repeats && places[i] == i / factor;
  }
  if (!repeats) return gather(x, table(places), axis);
  const Tensor single = unsqueeze(x, axis + 1);
  return reshape(expand(single, with_size(single.shape(), axis + 1, factor)),
                 with_size(x.shape(), axis, s.output));
}

double cubic_weight(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

Tensor interpolated(const Call& call, const Tensor& x, int axis, const Stretch& s, bool is_cubic) {
  const double squeeze = call.flag("antialias") ? std::min(s.scale, 1.0) : 1;
  const double a = call.number("cubic_coeff_a", -0.75);
  const auto reach = static_cast<std::int64_t>(std::ceil((is_cubic ? 2 : 1) / squeeze));
  require(2 * reach <= std::min(max_table / s.output, max_unrolled_steps),
          "the filter is too wide");
  const std::string_view mapping = mapping_of(call);
  const bool excludes_outside = call.flag("exclude_outside");
  std::vector<Integers> places(2 * reach, Integers(s.output));
  std::vector<std::vector<double>> weights(2 * reach, std::vector<double>(s.output));
  for (std::int64_t i = 0; i < s.output; ++i) {
    const double source = source_of(i, s, mapping);
    double total = 0;
    for (std::int64_t tap = 0; tap < 2 * reach; ++tap) {
      const double place = std::floor(source) + static_cast<double>(tap + 1 - reach);
      const double distance = std::abs(place - source) * squeeze;
      places[tap][i] = clamped(place, s);
      if (excludes_outside && static_cast<double>(places[tap][i]) != place) continue;
      total += weights[tap][i] = is_cubic ? cubic_weight(distance, a) : std::max(1 - distance, 0.0);
    }
    for (std::vector<double>& tap : weights) tap[i] /= total != 0 ? total : 1;
  }
  Tensor y = full({}, 0);
  for (std::int64_t tap = 0; tap < 2 * reach; ++tap) {
    const Array factors = Array({s.output}, weights[tap]).to(ir::working_type(x.dtype()));
    y = y + gather(x, table(places[tap]), axis) * along(constant(factors), axis, x.rank());
  }
  return y;
}

Tensor resized(const Call& call, const Tensor& x, int axis, const Stretch& s) {
  if (s.output == s.input && s.scale == 1 && s.start == 0 && s.end == 1) return x;
  const std::string_view mode = call.choice("mode", {"nearest", "linear", "cubic"});
  if (mode == "nearest") return nearest(call, x, axis, s);
  if (!is_float(x.dtype())) refuse("mode={} on {}", mode, to_string(x.dtype()));
  return interpolated(call, x, axis, s, mode == "cubic");
}

/// Replaces what a crop takes from outside the input.
Tensor extrapolated(const Call& call, const Tensor& y, int axis, const Stretch& s) {
  const std::string_view mapping = mapping_of(call);
  if (mapping != "tf_crop_and_resize") return y;
  require(s.output <= max_table, "an axis of {} is too long to crop", s.output);
  std::vector<bool> inside(s.output);
  for (std::int64_t i = 0; i < s.output; ++i) {
    const auto source = static_cast<float>(source_of(i, s, mapping));
    inside[i] = source >= 0 && source <= static_cast<float>(s.input - 1);
  }
  return where(along(table(inside), axis, y.rank()), y, call.number("extrapolation_value", 0));
}

std::vector<double> scales_for_sizes(const Call& call, const std::vector<int>& axes,
                                     const Integers& sizes) {
  std::vector<double> scales;
  scales.reserve(axes.size());
  for (std::size_t i = 0; i < std::min(sizes.size(), axes.size()); ++i) {
    scales.push_back(static_cast<double>(sizes[i]) / static_cast<double>(call[0].size(axes[i])));
  }
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch" || scales.empty()) return scales;
  const auto [least, most] = std::ranges::minmax(scales);
  scales.assign(scales.size(), policy == "not_larger" ? least : most);
  return scales;
}

std::vector<Stretch> stretches_of(const Call& call) {
  const Tensor& x = call[0];
  const std::vector<int> axes = call.has("axes")
                                    ? resolve_axes(call.attribute("axes").integers, x.rank())
                                    : ir::identity_order(x.rank());
  const Integers sizes = call.has(3) ? call.known_integers(3) : Integers();
  std::vector<double> scales = scales_for_sizes(call, axes, sizes);
  if (sizes.empty()) {
    const std::vector<float> given = call.has("scales") ? call.attribute("scales").floats
                                                        : call.known_floats(is_old(call) ? 1 : 2);
    scales.assign(given.begin(), given.end());
  }
  const bool crops = mapping_of(call) == "tf_crop_and_resize";
  const std::vector<float> region = crops ? call.known_floats(1) : std::vector<float>();
  require(scales.size() == axes.size() && sizes.size() <= axes.size() &&
              (!crops || region.size() == 2 * axes.size()) &&
              std::ranges::all_of(region, [](float edge) { return std::isfinite(edge); }),
          "needs a scale or a size, and for a crop two edges, for each of {} axes", axes.size());

  std::vector<Stretch> stretches;
  stretches.reserve(x.rank());
  for (const std::int64_t size : x.shape()) stretches.push_back({size, size});
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Stretch& s = stretches[axes[i]];
    const double width = scales[i] * static_cast<double>(s.input);
    const double output = sizes.empty() ? std::floor(static_cast<float>(width)) : std::round(width);
    require(output >= 1 && output <= max_table, "axis {} would get size {}", axes[i], output);
    // ONNX's tests of the time align the corners of the unrounded size, and its runtimes do not.
    if (call.opset < 18 && sizes.empty() && mapping_of(call) == "align_corners" &&
        static_cast<float>(width) != output) {
      refuse("align_corners with a scale that gives a fractional size, before opset 18,");
    }
    s = {s.input, static_cast<std::int64_t>(output), scales[i], crops ? region[i] : 0,
         crops ? region[axes.size() + i] : 1};
  }
  return stretches;
}

Tensor resize(const Call& call) {
  std::vector<Stretch> stretches = stretches_of(call);
  const bool is_image = stretches.size() >= 3 && stretches[1].scale == 1;
  if (is_image) std::rotate(stretches.begin() + 1, stretches.begin() + 2, stretches.end());
  Tensor y = is_image ? ir::channels_last(call[0]) : call[0];
  for (int axis = 0; axis < y.rank(); ++axis) y = resized(call, y, axis, stretches[axis]);
  for (int axis = 0; axis < y.rank(); ++axis) y = extrapolated(call, y, axis, stretches[axis]);
  y = cast(y, call[0].dtype());
  return is_image ? ir::channels_first(y) : y;
}

}  // namespace

Operators resize_operators() {
  return {
      {"Resize", resize,
       "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
       "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"},
      {"Upsample", resize, "mode scales"},
  };
}

}  // namespace warploom::onnx
