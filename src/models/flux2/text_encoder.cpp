#include "models/flux2/text_encoder.h"

#include "base/fail.h"
#include "models/common/loading.h"

namespace warploom::flux2 {
namespace {

std::vector<std::int64_t> depths_of(TextFamily family) {
  if (family == TextFamily::qwen) return {9, 18, 27};
  return {10, 20, 30};
}

/// Keeps the layers that are not read only if `weights` have them.
DecoderConfig config_for(const Config& file, const Weights& weights) {
  const auto deepest = static_cast<std::size_t>(depths_of(family_of(file)).back());
  DecoderConfig config(file);
  if (config.layers.size() < deepest) {
    fail(ErrorKind::bad_data, "{} has {} layers, and FLUX.2 reads the text after layer {}",
         file.origin(), config.layers.size(), deepest);
  }
  if (!scope_holding(weights, fmt::format("layers.{}.input_layernorm.weight", deepest))) {
    config.layers.resize(deepest);
  }
  config.tied_embeddings = true;  // The head is not read either.
  return config;
}

}  // namespace

TextFamily family_of(const Config& config) {
  const std::string type = config.string("model_type", "");
  if (type == "qwen3") return TextFamily::qwen;
  // GGUF files of Mistral call it Llama.
  if (type == "mistral3" || type == "mistral" || type == "llama") return TextFamily::mistral;
  fail(ErrorKind::unsupported,
       "{} has the model_type '{}'; the text encoder of FLUX.2 is Qwen3 for klein, and Mistral for "
       "dev",
       config.origin(), type);
}

TextEncoder::TextEncoder(const Config& config, const Weights& weights)
    : family_(family_of(config)), network_(config_for(config, weights), weights) {}

Shapes TextEncoder::weight_shapes(const Config& config) {
  return DecoderNetwork::weight_shapes(config_for(config, Weights()));
}

Graph TextEncoder::graph(std::int64_t batch, std::int64_t tokens) const {
  const Graph trunk =
      network_.hidden_states(batch, tokens, depths_of(family_), {.attention_mask = true});
  std::vector<Tensor> streams;
  streams.reserve(trunk.outputs().size());
  for (const NamedTensor& output : trunk.outputs()) streams.push_back(output.tensor);
  return Graph().output("prompt_embeds", concat(streams, -1));
}

}  // namespace warploom::flux2
