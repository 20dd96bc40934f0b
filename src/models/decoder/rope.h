#pragma once

#include "models/decoder/config.h"
#include "warploom/nn.h"

namespace warploom::decoder {

/// What a family has in place of the settings' own.
struct RopeOverrides {
  std::optional<std::string> scaling;
  std::optional<std::int64_t> trained;  ///< The positions before scaling.
};

/// `settings` is a config's "rope_parameters" or "rope_scaling", and may be empty. `base` counts
/// unless they have a "rope_theta".
DecoderConfig::Rope read_rope(const Config& settings, double base, std::int64_t features,
                              std::int64_t positions, const RopeOverrides& overrides = {});

/// How much YaRN enlarges a score's factor when it stretches the positions by `factor`.
double yarn_growth(double factor, double weight = 1);

/// For sequences of up to `context` tokens. If that is past the length at which "longrope" changes
/// its frequencies, it has the later ones throughout, so that a cache stays valid.
DecoderConfig for_context(DecoderConfig config, std::int64_t context);

/// The tables for positions [batch, tokens]. They are computed in each run, as the reference does,
/// so nothing of the context's size is stored. For M-RoPE, `grid` [batch, tokens, 2] has each
/// token's row and column in its image, which are added to its position; it is absent for a text.
Rotary tables_at(const DecoderConfig::Rope& rope, const Tensor& positions, const Tensor& grid = {});

}  // namespace warploom::decoder
