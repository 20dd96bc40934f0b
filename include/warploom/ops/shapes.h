#pragma once

// Rearrangements beyond those of warploom/ops.h.

#include <cstdint>
#include <vector>

#include "warploom/ops.h"

namespace warploom {

/// `count` values from `first` to `last`, evenly spaced.
Tensor linspace(double first, double last, const Dim& count, DType dtype = DType::f32);
/// Result i has vector i along axis i, and all have one shape.
std::vector<Tensor> meshgrid(const std::vector<Tensor>& vectors);
/// Expands all to one shape.
std::vector<Tensor> broadcast(std::vector<Tensor> tensors);

/// Removes an axis of size 1.
Tensor squeeze(const Tensor& x, int axis);
/// Merges the axes from `first` to `last`.
Tensor flatten(const Tensor& x, int first = 0, int last = -1);
/// Replaces an axis by several. One size may be -1.
Tensor unflatten(const Tensor& x, int axis, const Dims& sizes);
Tensor move_axis(const Tensor& x, int from, int to);

/// Joins along a new axis, and the reverse.
Tensor stack(const std::vector<Tensor>& parts, int axis = 0);
std::vector<Tensor> unstack(const Tensor& x, int axis = 0);
/// Parts of these sizes, which must add up to that of the axis.
std::vector<Tensor> split(const Tensor& x, const Dims& sizes, int axis);
/// `count` equal parts.
std::vector<Tensor> chunk(const Tensor& x, std::int64_t count, int axis);

/// Repeats the whole of x. The counts are for its last axes, or add axes in front.
Tensor tile(const Tensor& x, const Dims& counts);
/// Repeats each element along an axis.
Tensor repeat(const Tensor& x, const Dim& count, int axis);
/// Repeats element i counts[i] times. The result has `total` elements along the axis: any more are
/// cut off, and if there are fewer, the last element of x fills it.
Tensor repeat_each(const Tensor& x, const Tensor& counts, const Dim& total, int axis);
/// Moves elements `shift` places on, and round the end.
Tensor roll(const Tensor& x, const Dim& shift, int axis);

/// How an axis a b c goes on to its left.
enum class PadMode {
  edge,       ///< a a | a b c
  reflect,    ///< c b | a b c
  symmetric,  ///< b a | a b c
  wrap,       ///< b c | a b c
};

Tensor pad(const Tensor& x, int axis, const Dim& before, const Dim& after, PadMode mode);
/// With a value that has one element.
Tensor pad(const Tensor& x, int axis, const Dim& before, const Dim& after, const Tensor& value);
/// Puts `factor` - 1 zeros between neighbours.
Tensor dilate(const Tensor& x, int axis, std::int64_t factor);

/// Element (i, j, ...) is number offset + i strides[0] + j strides[1] + ... of x, in row-major
/// order.
Tensor as_strided(const Tensor& x, const Dims& shape, const Dims& strides, const Dim& offset = 0);

/// A view in which `axis` becomes two: windows `step` apart, and their elements.
Tensor sliding_windows(const Tensor& x, int axis, std::int64_t size, std::int64_t step = 1,
                       std::int64_t dilation = 1);

/// [batch, channels * factor^2, h, w] to [batch, channels, h * factor, w * factor], and back.
Tensor pixel_shuffle(const Tensor& x, std::int64_t factor);
Tensor pixel_unshuffle(const Tensor& x, std::int64_t factor);

}  // namespace warploom
