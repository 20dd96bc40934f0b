#pragma once

// Reductions beyond those of warploom/ops.h, and running totals.

#include <vector>

#include "warploom/ops.h"

namespace warploom {

/// As with sum, integers and booleans give i64.
Tensor prod(const Tensor& x, const std::vector<int>& axes, bool keep_axes = false);
/// Whether all, or any, of the elements are not zero.
Tensor all(const Tensor& x, const std::vector<int>& axes, bool keep_axes = false);
Tensor any(const Tensor& x, const std::vector<int>& axes, bool keep_axes = false);
Tensor count_nonzero(const Tensor& x, const std::vector<int>& axes, bool keep_axes = false);
Tensor logsumexp(const Tensor& x, const std::vector<int>& axes, bool keep_axes = false);
/// The middle element, or the mean of the two. NaN if any element is.
Tensor median(const Tensor& x, const std::vector<int>& axes, bool keep_axes = false);

/// One boolean. Operands broadcast for `allclose`; for `array_equal`, other shapes are unequal.
Tensor allclose(const Tensor& a, const Tensor& b, double relative = 1e-5, double absolute = 1e-8);
Tensor array_equal(const Tensor& a, const Tensor& b);

/// These divide by the number of elements less `correction`.
Tensor variance(const Tensor& x, const std::vector<int>& axes, bool keep_axes = false,
                int correction = 0);
Tensor stddev(const Tensor& x, const std::vector<int>& axes, bool keep_axes = false,
              int correction = 0);

/// (sum |x|^p)^(1 / p), where p may be infinite. For p = 0, how many elements are not zero.
Tensor vector_norm(const Tensor& x, const std::vector<int>& axes, bool keep_axes = false,
                   double p = 2);

/// The i64 index of the first smallest element, or of the first NaN.
Tensor argmin(const Tensor& x, int axis, bool keep_axis = false);

// ---- Running totals ----

struct CumulativeOptions {
  bool reverse = false;    ///< From the last element to the first.
  bool exclusive = false;  ///< Each total leaves out its own element.
};

/// In these two, integers and booleans give i64.
Tensor cumsum(const Tensor& x, int axis, CumulativeOptions options = {});
Tensor cumprod(const Tensor& x, int axis, CumulativeOptions options = {});
Tensor cummin(const Tensor& x, int axis, CumulativeOptions options = {});
Tensor cummax(const Tensor& x, int axis, CumulativeOptions options = {});
Tensor logcumsumexp(const Tensor& x, int axis, CumulativeOptions options = {});

/// Each element less the one before it, `order` times over.
Tensor diff(const Tensor& x, int axis = -1, int order = 1);

}  // namespace warploom
