#include "models/flux2/recipe.h"

#include <algorithm>
#include <cctype>
#include <string>

#include "base/fail.h"
#include "base/files.h"
#include "formats/gguf_types.h"
#include "models/flux2/source.h"

namespace warploom::flux2 {
namespace {

/// What follows the last "klein" of a path or hub id, read as in the authors' names:
/// FLUX.2-klein-4B, flux-2-klein-base-4b.safetensors and FLUX.2-klein-9b-kv. Empty for any other
/// name.
std::string_view variant_named(std::string_view model) {
  std::string words(model);
  std::ranges::transform(words, words.begin(), [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '/' ? std::tolower(c) : ' ';
  });
  const std::size_t klein = words.rfind("klein");
  if (klein == words.npos) return {};
  words = words.substr(klein, words.find('/', klein) - klein) + " ";
  if (words.find(" kv ") != words.npos) return "kv";
  if (words.find(" base ") != words.npos) return "base";
  return words.starts_with("klein 4b ") || words.starts_with("klein 9b ") ? "distilled" : "";
}

}  // namespace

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

std::string_view variant_of(const Checkpoint& model) {
  const std::filesystem::path name = model.name();
  // Nobody else can name a repository of the authors'.
  if (model.name().starts_with("black-forest-labs/") && !path_exists(name)) {
    if (const std::string_view known = variant_named(model.name()); !known.empty()) return known;
  }
  const std::string_view named =
      variant_named(is_one_file(model) ? name.filename().string() : model.name());
  std::optional<Config> index = model.optional_config("model_index.json");
  const std::filesystem::path above = name / "../model_index.json";
  if (!index && path_exists(above)) index = Config::read(above);
  const std::string_view stated = variant_in(index.value_or(Config()));
  // diffusers loads kv weights with whichever class its caller names, so an index need not say kv.
  // And a single file may have been put in the folder of another variant.
  const bool has_own_index =
      !is_one_file(model) || model.gguf().value_or(Config()).contains(formats::gguf_version_key);
  const bool is_in_doubt = named == "kv" || (!named.empty() && !has_own_index);
  return is_in_doubt && named != stated ? "" : stated;
}

}  // namespace warploom::flux2
