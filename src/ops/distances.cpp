#include "ops/distances.h"

#include "warploom/ops/indexing.h"
#include "warploom/ops/linalg.h"
#include "warploom/ops/reductions.h"

namespace warploom::ops {

Tensor distances(const Tensor& a, const Tensor& b, double p) {
  return vector_norm(unsqueeze(a, -2) - unsqueeze(b, -3), {-1}, false, p);
}

Tensor distances_of_pairs(const Tensor& x, double p) {
  const Dim& n = x.dim(0);
  const Tensor pairs = nonzero(logical_not(tri(n, n, 0, DType::boolean))).values;
  return gather_nd(distances(x, x, p), slice(pairs, 0, 0, n * (n - 1) / 2));
}

}  // namespace warploom::ops
