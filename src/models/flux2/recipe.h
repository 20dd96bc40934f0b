#pragma once

#include <string_view>

#include "models/flux2/config.h"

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

/// The variant that follows the last "klein" of a path or hub id, as in
/// flux-2-klein-base-4b.safetensors and FLUX.2-klein-9b-kv; empty if none does.
std::string_view variant_named(std::string_view model);

}  // namespace warploom::flux2
