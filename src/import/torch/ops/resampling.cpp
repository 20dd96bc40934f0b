#include <algorithm>
#include <cmath>

#include "import/torch/arithmetic.h"
#include "import/torch/operators.h"

namespace warploom::torch {
namespace {

/// The spatial axes of an upsample op, in either of its forms.
std::vector<ResizedAxis> resized_axes(const Call& c) {
  const Tensor x = c.self();
  const Dims sizes = c.sizes("output_size");
  const Values& factors = c["scale_factors"].items;
  const std::optional<Dims> declared = c.result_dims();
  const int spatial = x.rank() - 2;
  require(spatial >= 1 && spatial <= 3 && std::ssize(c.result().sizes) == x.rank() &&
              (std::ssize(sizes) == spatial || std::ssize(factors) == spatial),
          "needs a size or a scale for each spatial axis");
  constexpr std::array names{"scales_d", "scales_h", "scales_w"};
  std::vector<ResizedAxis> axes;
  for (int i = 0; i < spatial; ++i) {
    const Value& scale = std::ssize(factors) == spatial
                             ? factors[i]
                             : c[spatial == 1 ? "scales" : names.at(3 - spatial + i)];
    if (scale.late) refuse("a scale that is computed as the model runs");
    ResizedAxis& axis = axes.emplace_back(ResizedAxis{.axis = 2 + i});
    if (scale.known() > 0 && !c.flag("align_corners")) axis.scale = scale.known();
    axis.size =
        declared ? (*declared)[2 + i]
        : std::ssize(sizes) == spatial
            ? sizes[i]
            : calculate("int", {calculate("*", {Value::of_integer(x.dim(2 + i)), scale})}).integer;
  }
  return axes;
}

/// Where two places are equally near, PyTorch's choice follows from its rounding in f32.
Tensor nearest_places(const Dim& input, const ResizedAxis& axis, double shift) {
  const Dim output = axis.size.value_or(0);
  Tensor step = scalar(input, DType::f32) / scalar(output, DType::f32);
  if (axis.scale) {
    // The plain form ignores the scale of an axis that keeps its size or doubles.
    const Tensor is_whole =
        logical_or(equal(scalar(output), input), equal(scalar(output), 2 * input));
    step = shift == 0 ? where(is_whole, step, 1 / *axis.scale) : full({}, 1 / *axis.scale);
  } else if (input.is_number() && output.is_number()) {
    step = full({}, static_cast<float>(input) / static_cast<float>(output));
  }
  return minimum(cast((arange(output, DType::f32) + shift) * step, DType::i64), input - 1);
}

Tensor nearest(const Call& c, double shift) {
  const std::vector<ResizedAxis> axes = resized_axes(c);
  const auto only_repeats = [&](const ResizedAxis& axis) {
    const Dim input = c.self().dim(axis.axis), output = axis.size.value_or(0),
              factor = output / input;
    return factor.is_number() && factor > 0 && always_equal(output, input * factor) &&
           axis.scale.value_or(static_cast<double>(factor)) == static_cast<double>(factor);
  };
  if (std::ranges::all_of(axes, only_repeats))
    return resize_axes(c.self(), axes, {.interpolation = Interpolation::nearest});
  Tensor x = move_axis(c.self(), 1, -1);
  for (const ResizedAxis& axis : axes)
    x = gather(x, nearest_places(x.dim(axis.axis - 1), axis, shift), axis.axis - 1);
  return move_axis(x, -1, 1);
}

Tensor interpolated(const Call& c, Interpolation interpolation) {
  const bool antialias = c.node().target.find("_aa") != std::string::npos;
  std::vector<ResizedAxis> axes = resized_axes(c);
  // With antialiasing, align_corners changes only the scale.
  const bool aligns = c.flag("align_corners") && !antialias;
  for (ResizedAxis& axis : axes) {
    if (aligns || !c.flag("align_corners")) break;
    const auto gaps = [](const Dim& size) { return static_cast<double>(size - 1); };
    const double from = gaps(c.self().dim(axis.axis)), to = gaps(axis.size.value_or(0));
    axis.scale = from > 0 && to > 0 ? to / from : 1 << 20;
  }
  // An axis that keeps its size is copied, whatever its scale.
  if (interpolation == Interpolation::linear || antialias) {
    std::erase_if(axes, [&](const ResizedAxis& axis) {
      return always_equal(axis.size.value_or(0), c.self().dim(axis.axis));
    });
  }
  const Tensor y =
      resize_axes(widened(c.self()), axes,
                  {.interpolation = interpolation,
                   .coordinates = aligns ? Coordinates::align_corners : Coordinates::half_pixel,
                   .antialias = antialias,
                   .exclude_outside = antialias,
                   .cubic_coefficient = antialias ? -0.5 : -0.75});
  return c.dtype() == DType::u8 ? clip(round(y), 0, 255) : y;
}

Tensor sampled(const Call& c) {
  const std::int64_t mode = c.integer(2), padding = c.integer(3);
  require(mode >= 0 && mode < 3 && padding >= 0 && padding < 3, "a mode is out of range");
  constexpr std::array modes{Interpolation::linear, Interpolation::nearest, Interpolation::cubic};
  constexpr std::array paddings{GridPadding::zeros, GridPadding::border, GridPadding::reflection};
  return grid_sample(c.operand(0), c.operand(1), {modes.at(mode), paddings.at(padding), c.flag(4)});
}

Tensor grid_of(const Call& c) {
  const Dims sizes = c.sizes(1);
  require(sizes.size() > 2, "needs the sizes [batch, channels, spatial...]");
  return affine_grid(c.operand(0), Dims(sizes.begin() + 2, sizes.end()), c.flag(2));
}

Tensor pooled_boxes(const Call& c) {
  const Tensor boxes = c.operand(1);
  return roi_align(
      c.operand(0), slice(boxes, 1, 1, 5), cast(squeeze(slice(boxes, 1, 0, 1), 1), DType::i64),
      c.integer(3), c.integer(4),
      {c.real(2), static_cast<int>(std::clamp<std::int64_t>(c.integer(5), 0, 1 << 16)), c.flag(6)});
}

}  // namespace

Operators resampling_operators() {
  return {
      {"upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_nearest1d.vec "
       "upsample_nearest2d.vec upsample_nearest3d.vec",
       [](const Call& c) { return nearest(c, 0); }},
      {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d "
       "_upsample_nearest_exact1d.vec _upsample_nearest_exact2d.vec _upsample_nearest_exact3d.vec",
       [](const Call& c) { return nearest(c, 0.5); }},
      {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d _upsample_bilinear2d_aa "
       "upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec "
       "_upsample_bilinear2d_aa.vec",
       [](const Call& c) { return interpolated(c, Interpolation::linear); }},
      {"upsample_bicubic2d _upsample_bicubic2d_aa upsample_bicubic2d.vec "
       "_upsample_bicubic2d_aa.vec",
       [](const Call& c) { return interpolated(c, Interpolation::cubic); }},
      {"grid_sampler grid_sampler_2d grid_sampler_3d", sampled},
      {"affine_grid_generator", grid_of},
      {"torchvision.roi_align", pooled_boxes},
  };
}

}  // namespace warploom::torch
