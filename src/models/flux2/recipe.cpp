#include "models/flux2/recipe.h"

#include "base/fail.h"

namespace warploom::flux2 {

Recipe::Recipe(std::string_view variant, const DenoiserConfig& config)
    : embeds_guidance(config.embeds_guidance),
      contrasts(variant == "base" && !embeds_guidance),
      caches_references(variant == "kv") {
  if (variant != "distilled" && variant != "base" && variant != "kv") {
    reject("unknown variant '{}' of FLUX.2; use distilled, base or kv", variant);
  }
  if (embeds_guidance || contrasts) {
    steps = 50;
    guidance = 4;
  }
}

std::string_view variant_in(const Config& index) {
  const std::string pipeline = index.string("_class_name", "");
  if (!pipeline.starts_with("Flux2")) return {};
  if (pipeline == "Flux2KleinKVPipeline") return "kv";
  return index.boolean("is_distilled", false) ? "distilled" : "base";
}

}  // namespace warploom::flux2
