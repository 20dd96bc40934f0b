#pragma once

// What the parts of SAM 2 and SAM 3 share. A map is [batch, channels, rows, columns], a grid is
// [batch, rows, columns, channels], and tokens are [batch, count, channels].

#include <vector>

#include "models/sam/config.h"

namespace warploom::sam {

/// One map for each scale, finest first.
using Pyramid = std::vector<Tensor>;

inline Tensor map_to_grid(const Tensor& map) { return transpose(map, {0, 2, 3, 1}); }
inline Tensor grid_to_map(const Tensor& grid) { return transpose(grid, {0, 3, 1, 2}); }
inline Tensor grid_to_tokens(const Tensor& grid) {
  return reshape(grid, {grid.dim(0), -1, grid.dim(3)});
}

/// Element `index` along an axis, which stays.
inline Tensor pick(const Tensor& x, int axis, std::int64_t index) {
  return slice(x, axis, index, index + 1);
}

inline Tensor clamp(const Tensor& x, double low, double high) {
  return minimum(maximum(x, low), high);
}

/// Repeats each row of x in place, until there are `rows`.
Tensor repeat_rows(const Tensor& x, const Dim& rows);

/// first, first + 1... as a constant, so that what depends on it alone is computed at load.
Tensor counting(std::int64_t count, double first = 0);

/// The place (x, y) of each cell of a grid, [rows * columns, 2], counting from `first`.
Tensor places(std::int64_t rows, std::int64_t columns, double first = 0);

/// [..., n] to [..., n * features]: sines and cosines in turn, of coordinates from 0 to 1.
Tensor sine_code(const Tensor& coordinates, std::int64_t features);

/// That code for each cell of a grid, [rows * columns, width]: its row's, and then its column's.
Tensor sine_positions(std::int64_t rows, std::int64_t columns, std::int64_t width);

/// The first half of a head turns with x, and the second with y. Cells are `step` apart.
Rotary axial_rotary(std::int64_t head_width, double base, std::int64_t rows, std::int64_t columns,
                    double step = 1);

/// A grid to tokens [batch * windows, side * side, channels], padded with zeros that are attended.
Tensor to_windows(const Tensor& grid, std::int64_t side);
Tensor from_windows(const Tensor& windows, std::int64_t side, const Shape& grid);

/// Boxes [..., 4] from centre and size to two corners.
Tensor corners_of(const Tensor& boxes);

/// With PyTorch's usual epsilon.
inline LayerNorm usual_norm(const Weights& w, std::int64_t width) { return {w, width, 1e-5}; }

inline Tensor norm_channels(const LayerNorm& norm, const Tensor& map) {
  return grid_to_map(norm(map_to_grid(map)));
}

/// Doubles the rows and columns of a map.
inline ConvTranspose doubling(const Weights& w, std::int64_t in, std::int64_t out) {
  return {w, in, out, {2, 2}, {.stride = {2, 2}}};
}

inline MultiHeadAttention attention_in(const Weights& w, const Stack& c) {
  return {w, c.heads, c.width, {}};
}

/// Linears with ReLU between them.
struct Perceptron {
  /// The detector's, by the widths between its layers, whose names count from `first` after
  /// `prefix`.
  Perceptron(const Weights& w, const Shape& widths, std::string_view prefix = "layer",
             int first = 1);

  /// The tracker's.
  Perceptron(const Weights& w, std::int64_t in, std::int64_t hidden, std::int64_t out,
             std::int64_t depth);

  Tensor operator()(Tensor x) const;

  std::vector<Linear> layers;
};

}  // namespace warploom::sam
