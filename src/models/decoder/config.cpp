#include "models/decoder/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "models/decoder/families/families.h"

namespace warploom {
namespace {

using namespace decoder;

constexpr std::array families{&llama,  &mistral, &ministral,      &ministral3,  &mixtral,
                              &qwen2,  &qwen3,   &qwen3_moe,      &qwen3_5,     &qwen3_5_moe,
                              &gemma3, &gemma4,  &gemma4_unified, &phi3,        &smollm3,
                              &gpt2,   &gpt_oss, &granite_moe,    &deepseek_v3, &mamba2};

/// Their text part is a family above, and their image encoder is in vision/.
constexpr auto vision_types = std::to_array<std::string_view>({"idefics3", "smolvlm"});

const FamilyType& family_named(std::string_view type, const Config& config) {
  const auto* family = std::ranges::find(families, type, &FamilyType::model_type);
  if (family == families.end()) {
    fail(ErrorKind::unsupported, "{} has the model_type '{}'; the language models are: {}",
         config.origin(), type, fmt::join(DecoderConfig::model_types(), ", "));
  }
  return **family;
}

}  // namespace

DecoderConfig::DecoderConfig(const Config& config) {
  Config text = config;
  model_type = config.string("model_type", "");
  const auto* wrapped = std::ranges::find(families, model_type, &FamilyType::wrapper);
  if (!model_type.empty() && wrapped != families.end()) {
    text = config.object("text_config");
    model_type = text.string("model_type", (*wrapped)->model_type);
  }
  if (std::ranges::count(vision_types, model_type) != 0) {
    sees_images = true;
    text = config.object("text_config");
    model_type = text.string("model_type", "llama");
  }
  family = family_named(model_type, config).read(text, *this);
  tied_embeddings = config.boolean("tie_word_embeddings", tied_embeddings);
  activation_named(activation);  // Refuses an unknown one before any weight is fetched.
}

std::vector<std::string_view> DecoderConfig::model_types() {
  std::vector<std::string_view> types;
  for (const FamilyType* family : families) {
    types.push_back(family->model_type);
    if (!family->wrapper.empty()) types.push_back(family->wrapper);
  }
  types.insert(types.end(), vision_types.begin(), vision_types.end());
  return types;
}

bool DecoderConfig::has_recurrent_layers() const {
  return std::ranges::any_of(layers, &Layer::is_recurrent);
}

}  // namespace warploom
