#pragma once

#include "warploom/config.h"
#include "warploom/nn.h"

namespace warploom::decoder {

/// The vision transformer of SigLIP, without its head.
struct Siglip {
  /// What a family assumes where its config is silent.
  struct Usual {
    std::int64_t width, heads, patch_size;
  };

  Siglip(const Config& config, const Usual& usual);

  /// From pixels [image_size, image_size, 3] to features [1, patches, width]. It finds its own
  /// among the weights.
  Tensor operator()(const Weights& weights, const Tensor& pixels) const;

  std::int64_t patches_across() const { return image_size / patch_size; }

  std::int64_t width, mlp_width, layers, heads, image_size, patch_size;
  Activation activation;
  double epsilon;
};

}  // namespace warploom::decoder
