#pragma once

#include "models/whisper/config.h"
#include "warploom/weights.h"

namespace warploom::whisper {

/// Where a checkpoint keeps the parts of the model.
struct Scopes {
  Weights body;  ///< Holds "encoder" and "decoder".
  Weights embedding;
  Weights projection;
};

/// Under whatever prefix. Throws if there are more layers than `config` states.
Scopes find_scopes(const WhisperConfig& config, const Weights& weights);

}  // namespace warploom::whisper
