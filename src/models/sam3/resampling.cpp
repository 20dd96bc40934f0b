#include "models/sam3/resampling.h"

#include "base/arithmetic.h"
#include "models/sam3/blocks.h"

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

/// Where each pixel of a line of `length` lies between two of `cells`.
struct Between {
  Between(const Tensor& pixels, const Tensor& length, std::int64_t cells) {
    const auto side = static_cast<double>(cells);
    const Tensor at = clamp((pixels + 0.5) * (side / length) - 0.5, 0, side - 1);
    low = cast(at, DType::i32);
    high = minimum(low + 1, cells - 1);
    share = at - floor(at);
  }

  /// Replaces `axis` of x by the axes of the pixels.
  Tensor operator()(const Tensor& x, int axis) const {
    Tensor t = share;
    for (int after = axis + 1; after < x.rank(); ++after) t = unsqueeze(t, -1);
    return gather(x, low, axis) * (1 - t) + gather(x, high, axis) * t;
  }

  Tensor low, high, share;
};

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

Tensor threshold_on_canvas(const Tensor& values, double threshold, const Tensor& size,
                           const Dim& columns, const Dim& column_bytes) {
  // The rows that share a bit's place lie together, so that the large pass reads whole vectors.
  const Tensor rows =
      swap_axes(reshape(arange(8 * column_bytes, DType::f32), {column_bytes, 8}), 0, 1);
  const Between down(rows, pick(size, 0, 1), values.size(1));
  const Between across(arange(columns, DType::f32), pick(size, 0, 0), values.size(2));
  const Tensor tall = down(swap_axes(values, 1, 2), 2);  // [n, columns, 8, height / 8]

  Tensor bytes;
  for (int bit = 0; bit < 8; ++bit) {
    const Tensor plane = reshape(pick(tall, 2, bit), {values.dim(0), values.size(2), column_bytes});
    const Tensor set = cast(across(plane, 1) > threshold, DType::i32) * (1 << bit);
    bytes = bytes ? bytes + set : set;
  }
  return cast(bytes, DType::u8);
}

}  // namespace warploom::sam3
