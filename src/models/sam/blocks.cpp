#include "models/sam/blocks.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "base/arithmetic.h"

namespace warploom::sam {

Tensor repeat_rows(const Tensor& x, const Dim& rows) {
  Dims spread = x.dims(), result = x.dims();
  spread.insert(spread.begin() + 1, rows / x.dim(0));
  result[0] = rows;
  return reshape(expand(unsqueeze(x, 1), spread), result);
}

Tensor counting(std::int64_t count, double first) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), static_cast<float>(first));
  return constant(Array({count}, values));
}

Tensor places(std::int64_t rows, std::int64_t columns, double first) {
  const Tensor x = expand(reshape(counting(columns, first), {1, columns, 1}), {rows, columns, 1});
  const Tensor y = expand(reshape(counting(rows, first), {rows, 1, 1}), {rows, columns, 1});
  return reshape(concat({x, y}, -1), {-1, 2});
}

Tensor sine_code(const Tensor& coordinates, std::int64_t features) {
  std::vector<float> rates, phases;
  for (std::int64_t i = 0; i < features; ++i) {
    const double exponent = static_cast<double>(i - i % 2) / static_cast<double>(features);
    rates.push_back(static_cast<float>(2 * std::numbers::pi / std::pow(10000.0, exponent)));
    phases.push_back(i % 2 == 0 ? 0 : std::numbers::pi_v<float> / 2);
  }
  Dims shape = coordinates.dims();
  shape.back() *= features;
  const Tensor angles = unsqueeze(coordinates, -1) * constant(Array({features}, rates));
  return reshape(sin(angles + constant(Array({features}, phases))), shape);
}

Tensor sine_positions(std::int64_t rows, std::int64_t columns, std::int64_t width) {
  const std::vector sides = {static_cast<float>(columns), static_cast<float>(rows)};
  const Tensor x_y = places(rows, columns, 1) / (constant(Array({2}, sides)) + 1e-6);
  return sine_code(flip(x_y, -1), width / 2);
}

Rotary axial_rotary(std::int64_t head_width, double base, std::int64_t rows, std::int64_t columns,
                    double step) {
  const std::int64_t pairs = head_width / 4;
  const Tensor rates = constant(Array({pairs}, rope_frequencies(2 * pairs, base)));
  const Tensor angles =
      reshape(unsqueeze(places(rows, columns) * step, -1) * rates, {-1, 2 * pairs});
  return {cos(angles), sin(angles), RopePairs::adjacent};
}

Tensor to_windows(const Tensor& grid, std::int64_t side) {
  const std::int64_t down = ceil_div(grid.size(1), side), across = ceil_div(grid.size(2), side);
  const Tensor padded =
      pad(pad(grid, 1, 0, down * side - grid.size(1)), 2, 0, across * side - grid.size(2));
  const Tensor tiles = reshape(padded, {grid.size(0), down, side, across, side, grid.size(3)});
  return reshape(swap_axes(tiles, 2, 3), {-1, side * side, grid.size(3)});
}

Tensor from_windows(const Tensor& windows, std::int64_t side, const Shape& grid) {
  const std::int64_t down = ceil_div(grid[1], side), across = ceil_div(grid[2], side);
  const Tensor tiles = reshape(windows, {grid[0], down, across, side, side, grid[3]});
  const Tensor padded =
      reshape(swap_axes(tiles, 2, 3), {grid[0], down * side, across * side, grid[3]});
  return slice(slice(padded, 1, 0, grid[1]), 2, 0, grid[2]);
}

Tensor corners_of(const Tensor& boxes) {
  const Tensor centre = slice(boxes, -1, 0, 2), half = slice(boxes, -1, 2, 4) / 2;
  return concat({centre - half, centre + half}, -1);
}

Perceptron::Perceptron(const Weights& w, const Shape& widths, std::string_view prefix, int first) {
  for (std::size_t i = 0; i + 1 < widths.size(); ++i) {
    layers.emplace_back(w / (std::string(prefix) + std::to_string(first + i)), widths[i],
                        widths[i + 1]);
  }
}

Perceptron::Perceptron(const Weights& w, std::int64_t in, std::int64_t hidden, std::int64_t out,
                       std::int64_t depth) {
  layers.emplace_back(w / "proj_in", in, hidden);
  for (std::int64_t i = 0; i + 2 < depth; ++i)
    layers.emplace_back(w / "layers" / i, hidden, hidden);
  layers.emplace_back(w / "proj_out", hidden, out);
}

Tensor Perceptron::operator()(Tensor x) const {
  for (std::size_t i = 0; i < layers.size(); ++i) x = layers[i](i == 0 ? x : relu(x));
  return x;
}

}  // namespace warploom::sam
