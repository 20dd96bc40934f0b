#pragma once

// Special functions of f32 and f64 tensors.

#include "warploom/ops.h"

namespace warploom::ops {

/// x log(y), and zero where x is, unless y is NaN.
Tensor xlogy(const Tensor& x, const Tensor& y);
/// 1 - erf(x), which keeps its precision where it is small.
Tensor erfc(const Tensor& x);
/// The logarithm of the magnitude of the gamma function.
Tensor lgamma(const Tensor& x);

}  // namespace warploom::ops
