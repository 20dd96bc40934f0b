#pragma once

// The forms of attention that `attention` does not have, and encodings of positions.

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

/// Each row of a cache [batch, heads, places, d] up to starts[row], then its `values`, then zeros,
/// to at least `total` places. The cache may be absent.
Tensor extend_cache(const Tensor& cache, const Tensor& values, const Tensor& starts,
                    const Dim& total);

/// As gated_delta_rule, but S += k v^T. `state` is a value [batch, heads, d, e], or absent for
/// zeros.
ScanResult linear_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                            const Tensor& log_decay, const Tensor& state = {});

/// The bias [heads, queries, keys] of ALiBi: minus a slope for each head, times the distance. The
/// queries are the last of the keys.
Tensor alibi_bias(std::int64_t heads, const Dim& queries, const Dim& keys);

/// Adds an axis of `features`: the sines, and then the cosines, of position * base^(-2i /
/// features).
Tensor sinusoidal_encoding(const Tensor& positions, std::int64_t features, double base = 10000);

}  // namespace warploom
