#pragma once

// The parts of the layers that take the place of attention in Mamba2 and Qwen3.5. Each such layer
// is a short causal convolution, then a scan, then a gated norm.

#include <vector>

#include "models/decoder/family.h"
#include "warploom/sequence_ops.h"

namespace warploom::decoder {

/// Each head's state is a matrix [key_width, value_width].
struct ScanSizes {
  static constexpr std::int64_t most_taps = 64, most_features = 1 << 16;

  void check(const Config& config) const;
  std::int64_t all_keys() const { return groups * key_width; }
  std::int64_t all_values() const { return heads * value_width; }
  std::int64_t conv_channels() const { return 2 * all_keys() + all_values(); }

  std::int64_t heads = 0;
  std::int64_t groups = 0;  ///< Consecutive heads share their queries and keys.
  std::int64_t key_width = 0, value_width = 0, conv_taps = 0;
};

/// Softplus. Time steps lie far down its tail, where adding 1 would round their digits away.
Tensor time_step(const Tensor& x);

/// [batch, tokens, heads * width] to [batch, tokens, heads, width], and back.
Tensor in_heads(const Tensor& x, std::int64_t heads);
Tensor without_heads(const Tensor& x);

/// Declares and updates a layer's states "cache.N.conv" and "cache.N.state". It must not outlive
/// the layer.
class LayerStates {
 public:
  LayerStates(const Layer& layer, const ScanSizes& sizes);

  /// Zeroes the tokens that are hidden.
  Tensor masked(const Tensor& x) const;

  /// For each tap of the convolution, what it reads for x [batch, tokens, channels]; the last tap
  /// reads x itself. The latest tokens that are not padding are kept for the next run.
  std::vector<Tensor> with_history(const Tensor& x);

  ScanOptions scan_options() const;
  Tensor keep(const ScanResult& result);

 private:
  /// [rows, kept, channels]
  Tensor earlier() const;
  void keep_tokens(const Tensor& last);
  std::vector<Tensor> with_ragged_history(const Tensor& x);

  Flow& flow_;
  const RecurrentRows& rows_;
  std::int64_t kept_;
  Tensor recent_, matrices_;
};

/// Each channel by itself, over the latest tokens, and then the activation. As a sum of shifted
/// products it fuses with what follows.
struct CausalConv {
  CausalConv(const Blocks& blocks, const ScanSizes& sizes, bool needs_bias);

  /// Channels [first, first + count) of the result, for what LayerStates::with_history gave.
  Tensor operator()(const std::vector<Tensor>& x, std::int64_t first, std::int64_t count) const;

  Tensor taps, bias;
  Activation activation;
};

}  // namespace warploom::decoder
