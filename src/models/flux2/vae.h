#pragma once

#include "models/flux2/config.h"
#include "warploom/weights.h"

namespace warploom::flux2 {

/// The autoencoder, as functions on tensors [batch, channels, height, width].
class Vae {
 public:
  /// `weights` have diffusers' names, and are checked against the config.
  Vae(VaeConfig config, Weights weights);

  const VaeConfig& config() const { return config_; }

  /// Colours from -1 to 1, to the mean of the latents' distribution; and latents to colours.
  Tensor encode(const Tensor& image) const;
  Tensor decode(const Tensor& latents) const;

  /// Latents to the normalised patches that the denoiser works on, [batch, rows, columns,
  /// channels]; and back.
  Tensor to_tokens(const Tensor& latents) const;
  Tensor from_tokens(const Tensor& tokens) const;

 private:
  Tensor deviation() const;

  VaeConfig config_;
  Weights weights_;
};

}  // namespace warploom::flux2
