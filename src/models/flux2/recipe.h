#pragma once

#include <string_view>

#include "models/flux2/config.h"
#include "warploom/checkpoint.h"

namespace warploom::flux2 {

/// How a model wants to be sampled. Of the klein models, the weights do not say.
struct Recipe {
  /// "distilled", "base" or "kv". A model that embeds its guidance, as dev does, has only one way.
  Recipe(std::string_view variant, const DenoiserConfig& config);

  int steps = 4;
  double guidance = 1;
  bool embeds_guidance = false;
  bool contrasts = false;  ///< Guidance above 1 takes a second pass, with a negative prompt.
  bool caches_references = false;
};

/// The variant that a model_index.json describes; empty if it is not one of FLUX.2.
std::string_view variant_in(const Config& index);

/// The variant that the checkpoint's files state; empty if they state none, or may be another's.
std::string_view variant_of(const Checkpoint& model);

}  // namespace warploom::flux2
