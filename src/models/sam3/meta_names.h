#pragma once

#include "warploom/checkpoint.h"

namespace warploom::sam3 {

/// Whether the weights are laid out as in Meta's sam3.pt.
bool has_meta_names(const Weights& weights);

/// Such weights in the layout of transformers. Those for video are left out.
Weights from_meta_names(const Weights& weights);

/// Meta publishes its file without a config, and the usual one describes it.
bool is_metas_file(const Checkpoint& checkpoint);
Config usual_config();

}  // namespace warploom::sam3
