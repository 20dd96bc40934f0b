#pragma once

// Ops that pool elements by the group that they fall in.

#include "warploom/ops.h"

namespace warploom::ops {

enum class BagPooling { sum, mean, max };

struct BagOptions {
  BagPooling pooling = BagPooling::sum;
  Tensor weights;             ///< A factor for each index, or absent.
  std::int64_t ignored = -1;  ///< An index that does not count.
};

/// Pools the rows of `table` that each run of `indices` names. Run i begins at starts[i], and one
/// that is empty gives zeros.
Tensor embedding_bag(const Tensor& table, const Tensor& indices, const Tensor& starts,
                     const BagOptions& options = {});

/// How many of x [n] are in each of `bins` equal parts of a range, as i64. The last includes
/// `high`. A range of no width is widened by 1 each way.
Tensor histogram(const Tensor& x, const Dim& bins, const Tensor& low, const Tensor& high);

}  // namespace warploom::ops
