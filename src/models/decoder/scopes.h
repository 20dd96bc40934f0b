#pragma once

#include "models/decoder/config.h"
#include "warploom/weights.h"

namespace warploom::decoder {

/// Where a checkpoint keeps the parts of the model.
struct Scopes {
  Weights body;  ///< Holds "layers" and "norm".
  Weights embedding;
  Weights head;
};

/// Under whatever prefix. Throws if there are more layers than `config` states.
Scopes find_scopes(const DecoderConfig& config, const Weights& stored);

}  // namespace warploom::decoder
