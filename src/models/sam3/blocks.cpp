#include "models/sam3/blocks.h"

#include <cmath>
#include <numbers>
#include <numeric>

namespace warploom::sam3 {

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

}  // namespace warploom::sam3
