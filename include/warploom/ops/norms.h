#pragma once

// Norms beyond those of warploom/ops.h. Statistics are in f32 or f64.

#include <cstdint>
#include <vector>

#include "warploom/ops.h"

namespace warploom {

/// x is [batch, channels, ...], and the others are [channels]. `gain` and `bias` may be absent.
Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& gain,
                  const Tensor& bias, double epsilon = 1e-5);
Tensor instance_norm(const Tensor& x, const Tensor& gain, const Tensor& bias,
                     double epsilon = 1e-5);

/// x / (bias + alpha * the mean square of `size` neighbouring channels)^beta. A window of even size
/// reaches further up than down.
Tensor local_response_norm(const Tensor& x, std::int64_t size, double alpha = 1e-4,
                           double beta = 0.75, double bias = 1);

/// x / max(its p-norm, epsilon), or zero where both are.
Tensor normalise(const Tensor& x, const std::vector<int>& axes, double p = 2,
                 double epsilon = 1e-12);
/// (x - its mean) / (its deviation + epsilon)
Tensor standardise(const Tensor& x, const std::vector<int>& axes, double epsilon = 1e-9);

Tensor cosine_similarity(const Tensor& a, const Tensor& b, int axis = -1, double epsilon = 1e-8);

}  // namespace warploom
