#pragma once

#include <vector>

#include "models/flux2/config.h"
#include "warploom/nn.h"

namespace warploom::flux2 {

struct Tokens {
  Tensor values;  ///< [batch, tokens, channels]
  Tensor ids;     ///< f32 [tokens, axes]: the position of each token.
};

/// Floats [batch], or [1] for all rows. Times run from 1, which is noise, to 0.
struct Times {
  Tensor timestep;
  Tensor guidance;  ///< Optional, and read only by a model that embeds it.
  Tensor target;    ///< Optional: the time that a flow-map model is to jump to.
};

/// The transformer, as functions on tensors. Each `time` is a result of `embed_time`, or any other
/// [batch, width].
class Denoiser {
 public:
  /// `weights` have diffusers' names, and are checked against the config.
  Denoiser(DenoiserConfig config, Weights weights);

  /// The weights that every such model has, under diffusers' names. Biases are optional.
  static Shapes weight_shapes(const DenoiserConfig& config);

  const DenoiserConfig& config() const { return config_; }

  Tensor embed_time(const Times& times) const;

  /// The velocity of each image token. With `references`, every block also attends to its entry.
  Tensor velocity(const Tokens& image, const Tokens& text, const Tensor& time,
                  const std::vector<KeysValues>& references = {}) const;

  /// The image stream after the last dual-stream block.
  Tensor dual_section(const Tokens& image, const Tokens& text, const Tensor& time) const;

  /// For the kv variant: each block's keys and values for tokens that attend only to each other.
  std::vector<KeysValues> keys_of(const Tokens& references, const Tensor& time) const;

 private:
  DenoiserConfig config_;
  Weights weights_;
};

}  // namespace warploom::flux2
