#include "models/flux2/recipe.h"

#include <algorithm>
#include <cctype>
#include <string>

#include "base/fail.h"

namespace warploom::flux2 {

Recipe::Recipe(std::string_view variant, const DenoiserConfig& config)
    : embeds_guidance(config.embeds_guidance),
      contrasts(variant == "base" && !embeds_guidance),
      caches_references(variant == "kv") {
  if (variant != "distilled" && variant != "base" && variant != "kv") {
    reject("unknown variant '{}' of FLUX.2; use distilled, base or kv", variant);
  }
  if (embeds_guidance && caches_references) {
    reject("the variant kv is one of klein, and this model embeds its guidance, as dev does");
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

std::string_view variant_named(std::string_view model) {
  std::string words(model);
  std::ranges::transform(words, words.begin(), [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '/' ? std::tolower(c) : ' ';
  });
  const std::size_t klein = words.rfind("klein");
  if (klein == words.npos) return {};
  words = words.substr(klein, words.find('/', klein) - klein) + " ";
  if (words.find(" kv ") != words.npos) return "kv";
  return words.find(" base ") != words.npos ? "base" : "";
}

}  // namespace warploom::flux2
