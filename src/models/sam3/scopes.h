#pragma once

#include <optional>

#include "models/sam3/config.h"

namespace warploom::sam3 {

/// Where the parts of the model are among the weights.
struct Scopes {
  struct Tracker {
    Weights body, neck;
    Weights point_code, grid_code;  ///< Each holds "positional_embedding".
  };

  Weights detector, text;
  std::optional<Tracker> tracker;
};

/// Finds the weights under whatever prefix they have, and checks them against the config.
Scopes find_scopes(const ModelConfig& config, const Weights& given);

}  // namespace warploom::sam3
