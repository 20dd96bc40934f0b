#pragma once

// Reading between the elements of x [batch, channels, spatial...].

#include <optional>
#include <vector>

#include "warploom/ops.h"

namespace warploom {

enum class Interpolation { nearest, linear, cubic };

/// Where place i of a resized axis lies in the input. The names are ONNX's.
enum class Coordinates {
  half_pixel,            ///< (i + 0.5) / scale - 0.5
  half_pixel_symmetric,  ///< The same, centred if the scale gives a fractional size.
  pytorch_half_pixel,    ///< The same, but 0 if there is one place.
  tf_half_pixel_for_nn,  ///< (i + 0.5) / scale
  asymmetric,            ///< i / scale. With Rounding::floor, this is PyTorch's "nearest".
  align_corners,         ///< The first and last places are those of the input.
  tf_crop_and_resize,    ///< They are at ResizedAxis::start and ResizedAxis::end.
};

enum class Rounding { round_prefer_floor, round_prefer_ceil, floor, ceil };

struct ResizeOptions {
  Interpolation interpolation = Interpolation::linear;
  Coordinates coordinates = Coordinates::half_pixel;
  Rounding rounding = Rounding::round_prefer_ceil;  ///< To the nearest place.

  bool antialias = false;        ///< Widens the filter along an axis that shrinks.
  bool exclude_outside = false;  ///< Drops taps past an edge, which else repeat that edge.
  double cubic_coefficient = -0.75;
  double extrapolation = 0;  ///< What a crop finds outside the input.
};

/// The sizes, or the scales, are those of the last axes.
Tensor resize(const Tensor& x, const Dims& sizes, const ResizeOptions& options = {});
Tensor rescale(const Tensor& x, const std::vector<double>& scales,
               const ResizeOptions& options = {});

/// At least one of `size` and `scale`. A scale stands for the simplest fraction that rounds to it
/// as an f32, and alone gives a size by rounding down. Nearest places divide by the f32 itself.
struct ResizedAxis {
  int axis = 0;
  std::optional<Dim> size;
  std::optional<double> scale;
  double start = 0, end = 1;  ///< Of a crop, as fractions of the axis.
};

Tensor resize_axes(const Tensor& x, const std::vector<ResizedAxis>& axes,
                   const ResizeOptions& options = {});

enum class GridPadding { zeros, border, reflection };

struct GridOptions {
  Interpolation interpolation = Interpolation::linear;
  GridPadding padding = GridPadding::zeros;
  bool align_corners = false;  ///< -1 and 1 are the outer places' centres, not their edges.
};

/// Samples one to three spatial axes at the points of grid [batch, places..., spatial], which list
/// their coordinates from the last axis to the first, each from -1 to 1.
Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridOptions& options = {});

/// The grid of the affine maps [batch, spatial, spatial + 1], over axes of these sizes.
Tensor affine_grid(const Tensor& maps, const Dims& sizes, bool align_corners = false);

}  // namespace warploom
