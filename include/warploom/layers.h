#pragma once

// The layers of torch.nn that warploom/nn.h lacks, with the same names for their weights.

#include <cstdint>

#include "warploom/nn.h"

namespace warploom {

/// "running_mean", "running_var" and, if there are any, "weight" and "bias".
struct BatchNorm {
  explicit BatchNorm(const Weights& w, double epsilon = 1e-5);
  Tensor operator()(const Tensor& x) const;

  Tensor mean, variance, gain, bias;
  double epsilon;
};

/// "weight" and "bias", if there are any.
struct InstanceNorm {
  explicit InstanceNorm(const Weights& w, double epsilon = 1e-5);
  Tensor operator()(const Tensor& x) const;

  Tensor gain, bias;
  double epsilon;
};

/// "weight" [out, first, second] and, if there is one, "bias".
struct Bilinear {
  explicit Bilinear(const Weights& w);
  Tensor operator()(const Tensor& a, const Tensor& b) const;

  Tensor weight, bias;
};

/// "in_proj_weight", "out_proj" and, if there is one, "in_proj_bias". Operands are [batch, tokens,
/// width].
struct MultiheadAttention {
  MultiheadAttention(const Weights& w, std::int64_t heads);
  Tensor operator()(const Tensor& queries, const Tensor& keys, const Tensor& values,
                    const AttentionOptions& options = {}) const;

  Tensor weight, bias;
  Linear out;
  std::int64_t heads;
};

struct TransformerOptions {
  Activation activation = relu;
  bool norm_first = false;  ///< Each norm comes before its part, and not after the residual sum.
  double epsilon = 1e-5;
};

/// "self_attn", "linear1", "linear2", "norm1" and "norm2".
struct TransformerEncoderLayer {
  TransformerEncoderLayer(const Weights& w, std::int64_t heads,
                          const TransformerOptions& options = {});
  Tensor operator()(const Tensor& x, const AttentionOptions& options = {}) const;

  MultiheadAttention self_attention;
  Mlp mlp;
  LayerNorm norm1, norm2;
  bool norm_first;
};

/// The same, with "multihead_attn" over an encoder's output, and "norm3".
struct TransformerDecoderLayer {
  TransformerDecoderLayer(const Weights& w, std::int64_t heads,
                          const TransformerOptions& options = {});
  Tensor operator()(const Tensor& x, const Tensor& memory,
                    const AttentionOptions& own = {.mask = Mask::causal},
                    const AttentionOptions& cross = {}) const;

  MultiheadAttention self_attention, cross_attention;
  Mlp mlp;
  LayerNorm norm1, norm2, norm3;
  bool norm_first;
};

}  // namespace warploom
