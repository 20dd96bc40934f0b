#pragma once

#include <optional>

#include "models/sam/mask_decoder.h"
#include "models/sam3/config.h"

namespace warploom::sam3 {

/// Where the parts of the model are among the weights.
struct Scopes {
  struct Tracker : Head {
    Weights neck;
  };

  Weights detector, text;
  std::optional<Tracker> tracker;
};

/// Under whatever prefix. Throws if there are more layers than `config` states.
Scopes find_scopes(const ModelConfig& config, const Weights& given);

/// As in the published checkpoint.
Scopes published_scopes(const ModelConfig& config, const Weights& top);

}  // namespace warploom::sam3
