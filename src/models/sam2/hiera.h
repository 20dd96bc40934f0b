#pragma once

// SAM 2's image encoder: the Hiera trunk, and a feature pyramid on top of it.

#include "models/sam/blocks.h"
#include "models/sam2/config.h"

namespace warploom::sam2 {

/// From normalised pixels, as a map, to the three finest levels.
sam::Pyramid encode_image(const Weights& w, const ModelConfig& c, const Tensor& pixels);

}  // namespace warploom::sam2
