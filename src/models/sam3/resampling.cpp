#include "models/sam3/resampling.h"

#include "base/arithmetic.h"
#include "models/sam/blocks.h"
#include "models/sam3/config.h"

namespace warploom::sam3 {
namespace {

/// Along one axis, how much each cell counts in each bin: [batch, n, bins, cells].
Tensor bin_weights(const Tensor& corners, int axis, std::int64_t cells, std::int64_t bins) {
  const auto side = static_cast<double>(cells);
  const auto edge = [&](int i) { return unsqueeze(pick(corners, -1, i), -1) * side; };
  const Tensor bin = maximum(edge(axis + 2) - edge(axis), 1) / static_cast<double>(bins);
  const Tensor count = ceil(bin);
  // One more than a whole side needs, as rounding may make a box a hair wider than that.
  const Tensor sample = counting(ceil_div(cells, bins) + 1, 0.5);
  const Tensor at = edge(axis) + unsqueeze(counting(bins), -1) * bin + sample * bin / count;
  const Tensor counts = logical_and(sample < count, logical_and(at >= -1, at <= side));
  const Tensor nearness = relu(1 - abs(unsqueeze(clamp(at, 0, side - 1), -1) - counting(cells)));
  return sum(where(unsqueeze(counts, -1), nearness, 0), {-2}) / count;
}

}  // namespace

// The samples of a bin form a lattice, so their mean separates into one product for each axis.
Tensor roi_align(const Tensor& grid, const Tensor& corners, std::int64_t bins) {
  const std::int64_t rows = grid.size(1), columns = grid.size(2);
  const Dim &batch = grid.dim(0), boxes = batch * corners.dim(1);
  const Tensor down = reshape(bin_weights(corners, 1, rows, bins), {batch, -1, rows});
  const Tensor across = reshape(bin_weights(corners, 0, columns, bins), {boxes, 1, bins, columns});
  const Tensor bands = matmul(down, reshape(grid, {batch, rows, -1}));
  return grid_to_map(matmul(across, reshape(bands, {boxes, bins, columns, -1})));
}

}  // namespace warploom::sam3
