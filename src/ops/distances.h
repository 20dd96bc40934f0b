#pragma once

// Distances between rows, by the p-norm of their difference.

#include "warploom/ops.h"

namespace warploom::ops {

/// a [..., m, d] and b [..., n, d] give [..., m, n].
Tensor distances(const Tensor& a, const Tensor& b, double p);
/// Of each row of x [n, d] from each later one: [n (n - 1) / 2].
Tensor distances_of_pairs(const Tensor& x, double p);

}  // namespace warploom::ops
