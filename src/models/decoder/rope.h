#pragma once

#include "models/decoder/config.h"
#include "warploom/nn.h"

namespace warploom::decoder {

/// `settings` is a config's "rope_parameters" or "rope_scaling", and may be empty. `base` counts
/// unless they have a "rope_theta".
DecoderConfig::Rope read_rope(const Config& settings, double base, std::int64_t features,
                              std::int64_t positions);

/// The tables for positions [batch, tokens]. They are computed in each run, as the reference does,
/// so nothing of the context's size is stored.
Rotary tables_at(const DecoderConfig::Rope& rope, const Tensor& positions);

}  // namespace warploom::decoder
