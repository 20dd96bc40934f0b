#pragma once

// The layers that take the place of attention in Mamba2 and Qwen3.5. Each is a short causal
// convolution, then a scan, then a gated norm.

#include <string>

#include "models/decoder/network.h"
#include "warploom/flow.h"

namespace warploom::decoder {

/// How the rows of a batch go on from earlier runs. Without `slots`, nothing is kept.
struct RecurrentRows : generate::StateRows {
  Tensor mask;  ///< Optional booleans [batch, tokens]: false zeroes a token.
};

/// What the layer adds to the residual stream, given that stream's norm `x`. It declares and
/// updates the states "CACHE.conv" and "CACHE.state", and finds its weights under the flow's scope.
Tensor mix_recurrently(Flow& flow, const DecoderConfig& config, const std::string& cache,
                       const RecurrentRows& rows, const Tensor& x);

/// Where in its layer such a block keeps its weights.
std::string_view mixer_scope(const DecoderConfig& config);

}  // namespace warploom::decoder
