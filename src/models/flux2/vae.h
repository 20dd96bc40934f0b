#pragma once

#include <functional>
#include <string>
#include <vector>

#include "models/flux2/config.h"
#include "warploom/nn.h"

namespace warploom::flux2 {

/// What a block needs to know of the whole image when it is given only a part.
struct VaeContext {
  std::function<Tensor(const std::string& name, const GroupNorm&, const Tensor&)> normalise =
      [](const std::string& /*name*/, const GroupNorm& norm, const Tensor& x) { return norm(x); };
  Tensor whole;  ///< All of a global block's input; absent if the block is given all.
};

struct VaeBlock {
  std::function<Tensor(const Tensor&, const VaeContext&)> apply;
  double reach = 0;        ///< How many places of its input the convolutions look to each side.
  bool is_global = false;  ///< It has attention.
};

/// The blocks in turn, on a whole image.
Tensor apply_all(const std::vector<VaeBlock>& blocks, Tensor x);

/// The autoencoder, as functions on tensors [batch, channels, height, width].
class Vae {
 public:
  /// `weights` have diffusers' names, and are checked against the config.
  Vae(VaeConfig config, Weights weights);

  static Shapes weight_shapes(const VaeConfig& config);

  const VaeConfig& config() const { return config_; }

  /// Colours from -1 to 1, to the mean of the latents' distribution; and latents to colours.
  Tensor encode(const Tensor& image) const { return apply_all(encoder(), image); }
  Tensor decode(const Tensor& latents) const { return apply_all(decoder(), latents); }
  std::vector<VaeBlock> encoder() const;
  std::vector<VaeBlock> decoder() const;

  /// Latents to the normalised patches that the denoiser works on, [batch, rows, columns,
  /// channels]; and back.
  Tensor to_tokens(const Tensor& latents) const;
  Tensor from_tokens(const Tensor& tokens) const;

 private:
  VaeConfig config_;
  Weights weights_;
  Tensor mean_, deviation_;  ///< Of each channel of a token.
};

}  // namespace warploom::flux2
