#pragma once

#include "warploom/weights.h"

namespace warploom::sam3 {

/// Whether the weights are laid out as in Meta's sam3.pt.
bool has_meta_names(const Weights& weights);

/// Such weights in the layout of transformers. Those for video are left out.
Weights from_meta_names(const Weights& weights);

}  // namespace warploom::sam3
