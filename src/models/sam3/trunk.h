#pragma once

// The vision transformer, and the necks that make a pyramid of its result.

#include "models/sam/blocks.h"
#include "models/sam3/config.h"

namespace warploom::sam3 {

/// Normalised pixels, as a map, to the grid that the first block takes.
Tensor embed_patches(const Weights& w, const TrunkConfig& c, const Tensor& pixels);

/// Grid to grid.
Tensor trunk_blocks(const Weights& w, const TrunkConfig& c, Tensor x);

Pyramid neck(const Weights& w, const NeckConfig& c, const Tensor& grid);

}  // namespace warploom::sam3
