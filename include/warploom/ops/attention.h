#pragma once

// The forms of attention that `attention` does not have.

#include "warploom/ops.h"
#include "warploom/sequence_ops.h"

namespace warploom {

struct ExplicitAttentionOptions {
  std::optional<double> scale;  ///< 1 / sqrt(features) by default.
  double softcap = 0;  ///< If it is positive, scores become softcap * tanh(score / softcap).
  Tensor bias;         ///< Added after that; broadcasts to [batch, heads, queries, keys].
  Tensor sinks;        ///< [heads]: the score of one more key, whose value is zero.
};

/// All but the output are f32 or f64 [batch, heads, queries, keys].
struct AttentionSteps {
  Tensor scores, capped, biased, weights, output;
};

/// As `attention`, but step by step. The scores go through memory, so it is slower.
AttentionSteps explicit_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                                  const ExplicitAttentionOptions& options = {});

/// A cache [batch, ...] with `values` in place of those from starts[row] on along `axis`. Unlike
/// cache_write it takes any tensor, and gives a copy. With `wraps`, the axis is a ring.
Tensor written_at(const Tensor& cache, const Tensor& values, const Tensor& starts, int axis,
                  bool wraps = false);

/// As gated_delta_rule, but S += k v^T. `state` is a value [batch, heads, d, e], or absent for
/// zeros.
ScanResult linear_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                            const Tensor& log_decay, const Tensor& state = {});

}  // namespace warploom
