#include "models/decoder/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "models/decoder/families/families.h"
#include "models/decoder/vision/image_encoder.h"

namespace warploom {
namespace {

using namespace decoder;

constexpr std::array families{&llama,       &mistral,     &ministral, &ministral3, &mixtral,
                              &qwen2,       &qwen3,       &qwen3_moe, &qwen3_vl,   &qwen3_vl_moe,
                              &qwen3_5,     &qwen3_5_moe, &gemma3,    &gemma4,     &gemma4_unified,
                              &phi3,        &smollm3,     &gpt2,      &gpt_oss,    &granite_moe,
                              &deepseek_v3, &mamba2};

/// A multimodal model, whose "text_config" is of the family `text` unless it says otherwise.
struct Wrapper {
  std::string_view model_type;
  const FamilyType* text;
  const VisionType* vision = nullptr;
};

constexpr auto wrappers = std::to_array<Wrapper>({
    {"idefics3", &llama, &smolvlm_vision},
    {"smolvlm", &llama, &smolvlm_vision},
    {"mistral3", &mistral},
    {"qwen3_vl", &qwen3_vl, &qwen3_vision},
    {"qwen3_vl_moe", &qwen3_vl_moe, &qwen3_vision},
    {"qwen3_5", &qwen3_5, &qwen3_vision},
    {"qwen3_5_moe", &qwen3_5_moe, &qwen3_vision},
    {"gemma3", &gemma3, &gemma3_vision},
    {"gemma4", &gemma4, &gemma4_vision},
    {"gemma4_unified", &gemma4_unified, &gemma4_unified_vision},
});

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
  if (const auto* wrapper = std::ranges::find(wrappers, model_type, &Wrapper::model_type);
      wrapper != wrappers.end()) {
    text = config.object("text_config");
    model_type = text.string("model_type", wrapper->text->model_type);
    if (config.contains("vision_config")) vision = wrapper->vision;
  }
  deepstack_layers =
      std::ssize(object_or_empty(config, "vision_config").integers("deepstack_visual_indexes", {}));
  family = family_named(model_type, config).read(text, *this);
  tied_embeddings = config.boolean("tie_word_embeddings", tied_embeddings);
  activation_named(activation);  // Refuses an unknown one before any weight is fetched.
}

std::vector<std::string_view> DecoderConfig::model_types() {
  std::vector<std::string_view> types;
  types.reserve(families.size() + wrappers.size());
  for (const FamilyType* family : families) types.push_back(family->model_type);
  for (const Wrapper& wrapper : wrappers) types.push_back(wrapper.model_type);
  return types;
}

bool DecoderConfig::has_recurrent_layers() const {
  return std::ranges::any_of(layers, &Layer::is_recurrent);
}

bool DecoderConfig::has_grid_positions() const {
  return ropes.contains("") && ropes.at("").grid_pairs;
}

std::int64_t DecoderConfig::image_token_width() const {
  return width * (1 + deepstack_layers) + (has_grid_positions() ? 2 : 0);
}

}  // namespace warploom
