#pragma once

// Reading and writing by index. A write gives a new tensor. An index out of range makes the run
// throw.

#include "warploom/ops.h"

namespace warploom {

/// How an update meets the element that is there. Of several that replace one, the last stays.
enum class ScatterMode { replace, add, mul, min, max };

struct ScatterOptions {
  ScatterMode mode = ScatterMode::replace;
  bool from_end = false;  ///< Negative indices count from the end.
};

/// The inverse of gather. The updates broadcast to the shape of gather(x, indices, axis).
Tensor scatter(const Tensor& x, const Tensor& indices, const Operand& updates, int axis = 0,
               ScatterOptions options = {});

/// The inverse of take_along. The indices broadcast against the other axes of x.
Tensor put_along(const Tensor& x, const Tensor& indices, const Operand& updates, int axis,
                 ScatterOptions options = {});

/// Each of the tuples [batch..., places..., k] indexes the k axes of x [batch..., k axes, rest...].
/// The result is [batch..., places..., rest...].
Tensor gather_nd(const Tensor& x, const Tensor& tuples, int batch_axes = 0, bool from_end = false);
/// Its inverse, without batch axes.
Tensor scatter_nd(const Tensor& x, const Tensor& tuples, const Operand& updates,
                  ScatterOptions options = {});

/// i64 indices, with `size` added to the negative ones.
Tensor wrap_indices(const Tensor& indices, const Dim& size);

/// Replaces the block of x that begins at `starts`, which has an entry for each leading axis.
Tensor slice_update(const Tensor& x, const Tensor& block, const Dims& starts);

/// As slice and slice_update, from a start that is an integer tensor with one element.
Tensor dynamic_slice(const Tensor& x, int axis, const Tensor& start, const Dim& count);
Tensor dynamic_slice_update(const Tensor& x, const Tensor& block, int axis, const Tensor& start);

/// Reverses the first `lengths` elements along `axis`. The lengths broadcast against x.
Tensor reverse_prefixes(const Tensor& x, const Tensor& lengths, int axis);

/// Adds an axis of `depth` places. An index out of range gives only zeros.
Tensor one_hot(const Tensor& indices, const Dim& depth, int axis = -1, DType dtype = DType::f32);

/// A result whose size depends on data. It has room for the most that there can be.
struct Counted {
  Tensor values;  ///< Along the first axis, zeros follow those that count.
  Tensor count;   ///< i64 []
};

/// The i64 coordinates [elements, rank] of the elements that are not zero, in row-major order.
Counted nonzero(const Tensor& x);

}  // namespace warploom
