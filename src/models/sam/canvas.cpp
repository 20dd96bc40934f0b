#include "models/sam/canvas.h"

#include "models/sam/blocks.h"

namespace warploom::sam {
namespace {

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

Graph threshold_on_canvas(const Tensor& values, double threshold) {
  const Dim columns = "columns", column_bytes = "column_bytes";
  const Tensor size = input("size", DType::f32, {2});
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
  return Graph().output("bits", cast(bytes, DType::u8));
}

}  // namespace warploom::sam
