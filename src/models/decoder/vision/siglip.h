#pragma once

#include "warploom/config.h"
#include "warploom/nn.h"

namespace warploom::decoder {

/// The vision transformer of SigLIP, without its head.
struct Siglip {
  explicit Siglip(const Config& config);

  /// From pixels [batch, 3, image_size, image_size] to features [batch, patches, width].
  Tensor operator()(const Weights& w, const Tensor& pixels) const;

  std::int64_t patches_across() const { return image_size / patch_size; }

  std::int64_t width, mlp_width, layers, heads, image_size, patch_size;
  Activation activation;
  double epsilon;
};

}  // namespace warploom::decoder
