#include "ops/bags.h"

#include "ops/helpers.h"
#include "warploom/ops/indexing.h"
#include "warploom/ops/math.h"
#include "warploom/ops/sorting.h"

namespace warploom::ops {

Tensor embedding_bag(const Tensor& table, const Tensor& indices, const Tensor& starts,
                     const BagOptions& options) {
  check(table.rank() == 2 && indices.rank() == 1 && starts.rank() == 1, "embedding_bag",
        {table, indices, starts}, "needs a table [rows, width], and vectors of indices and starts");
  // What does not count goes in a first bag, which is then cut off.
  const Tensor places = arange(indices.dim(0), DType::i64);
  const Tensor bags = where(equal(indices, options.ignored), 0,
                            searchsorted(cast(starts, DType::i64), places, true));
  const auto pooled = [&](const Tensor& rows, double initial, ScatterMode mode) {
    const Tensor all = full({starts.dim(0) + 1, rows.dim(1)}, initial, rows.dtype());
    return slice(scatter(all, bags, rows, 0, {mode}), 0, 1, starts.dim(0) + 1);
  };
  Tensor rows = ir::widened(gather(table, indices));
  if (options.weights) rows = rows * unsqueeze(options.weights, 1);
  const Tensor counts = pooled(full({indices.dim(0), 1}, 1), 0, ScatterMode::add);
  if (options.pooling == BagPooling::max) {
    return rounded_like(where(counts > 0, pooled(rows, -infinity, ScatterMode::max), 0), table);
  }
  const Tensor sums = pooled(rows, 0, ScatterMode::add);
  return rounded_like(options.pooling == BagPooling::mean ? sums / maximum(counts, 1) : sums,
                      table);
}

Tensor histogram(const Tensor& x, const Dim& bins, const Tensor& low, const Tensor& high) {
  const Tensor margin = cast(equal(low, high), x.dtype()), first = low - margin,
               last = high + margin;
  const Tensor bin = clip(cast((x - first) * bins / (last - first), DType::i64), 0, bins - 1);
  return scatter(full({bins}, 0, DType::i64), bin, logical_and(x >= first, x <= last), 0,
                 {ScatterMode::add});
}

}  // namespace warploom::ops
