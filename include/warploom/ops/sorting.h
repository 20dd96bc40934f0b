#pragma once

// Sorting is stable in both directions, and NaN is larger than any number. Indices are i64.

#include "warploom/ops.h"

namespace warploom {

Tensor sort(const Tensor& x, int axis = -1, bool descending = false);
Tensor argsort(const Tensor& x, int axis = -1, bool descending = false);

struct TopK {
  Tensor values, indices;
};

/// The k largest or smallest, in order. This is faster than a sort if k is a number.
TopK top_k(const Tensor& x, const Dim& k, int axis = -1, bool largest = true);

/// Element `kth` is where a sort puts it, with none larger before it and none smaller after it.
Tensor partition(const Tensor& x, const Dim& kth, int axis = -1);
Tensor argpartition(const Tensor& x, const Dim& kth, int axis = -1);

/// For each of `values` [..., m], how many of `sorted` [..., n] are smaller; with `right`, how many
/// are not larger. The leading axes broadcast.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool right = false);

/// All but `count` have the size of the axis. Past `count`, `first` and `counts` are zero.
struct Unique {
  Tensor values;
  Tensor first;    ///< Where each value first occurs.
  Tensor inverse;  ///< Which value each element of the input has.
  Tensor counts;   ///< How often each value occurs.
  Tensor count;    ///< i64 []: how many values there are.
};

/// The distinct slices along an axis, in lexicographic order or else in that of their first
/// occurrence. No NaN equals another.
Unique unique(const Tensor& x, int axis = 0, bool sorted = true);

}  // namespace warploom
