#include "models/decoder/gguf.h"

#include "base/fail.h"
#include "formats/gguf_types.h"
#include "formats/scaled_weights.h"
#include "formats/weight_store.h"
#include "models/decoder/config.h"
#include "models/decoder/gguf_config.h"
#include "models/decoder/gguf_names.h"

namespace warploom::decoder {
namespace {

/// NVFP4 and FP8 come with these.
bool is_scale_of_weight(const std::string& name, const formats::WeightStore& stored) {
  return (name.ends_with(".scale") || name.ends_with(".input_scale")) &&
         stored.weights.contains(name.substr(0, name.rfind('.')) + ".weight");
}

Weights renamed(const Weights& weights, const Config& metadata) {
  const std::string architecture = gguf_architecture(metadata);
  const std::int64_t layers = gguf_layer_count(metadata);
  const std::int64_t blocks = metadata.integer(architecture + ".block_count");
  const auto is_for_drafts = [&](const std::string& name) {
    for (std::int64_t i = layers; i < blocks; ++i) {
      if (name.starts_with(fmt::format("blk.{}.", i))) return true;
    }
    return false;
  };
  const formats::WeightStore& stored = weights.store();
  const auto store = std::make_shared<formats::WeightStore>();
  store->origin = stored.origin;
  for (const auto& entry : stored.weights) {
    const std::string& name = entry.first;
    if (name.starts_with("v.") || name.starts_with("mm.")) continue;  // An image encoder.
    if (is_for_drafts(name)) continue;
    const std::optional<std::string> ours = name_from_gguf(architecture, name);
    // Activations stay in floats here, and a weight's own scale goes with it.
    if (!ours && is_scale_of_weight(name, stored)) continue;
    if (!ours) {
      fail(ErrorKind::unsupported, "{} has the tensor \"{}\", which Warploom's {} has no place for",
           stored.origin, name, architecture);
    }
    store->weights[*ours] = stored.at(name);
    const std::string scale = name.substr(0, name.rfind('.')) + ".scale";
    if (name.ends_with(".weight") && stored.weights.contains(scale) &&
        !name_from_gguf(architecture, scale)) {
      store->weights[*ours] = formats::with_scale(stored, name, scale);
    }
  }
  return Weights(store);
}

std::optional<Config> llama_cpp_metadata(const Checkpoint& checkpoint) {
  const std::optional<Config> metadata = checkpoint.gguf();
  const std::string carried_config = fmt::format("{}config.json", formats::gguf_file_prefix);
  return metadata && !metadata->contains(carried_config) ? metadata : std::nullopt;
}

}  // namespace

DecoderSource open_decoder_source(const Checkpoint& checkpoint) {
  const std::optional<Config> metadata = llama_cpp_metadata(checkpoint);
  if (!metadata) return {checkpoint.config(), checkpoint.weights()};
  const Weights weights = renamed(checkpoint.weights(), *metadata);
  return {config_from_gguf(*metadata, weights), weights};
}

bool is_llama_cpp_file(const Checkpoint& checkpoint) {
  return llama_cpp_metadata(checkpoint).has_value();
}

void check_decoder_kind(const Checkpoint& checkpoint) {
  if (const std::optional<Config> metadata = llama_cpp_metadata(checkpoint)) {
    gguf_architecture(*metadata);
  } else {
    [[maybe_unused]] const DecoderConfig config(checkpoint.config());
  }
}

Config read_decoder_config(const Checkpoint& checkpoint) {
  return is_llama_cpp_file(checkpoint) ? open_decoder_source(checkpoint).config
                                       : checkpoint.config();
}

}  // namespace warploom::decoder
