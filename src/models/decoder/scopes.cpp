#include "models/decoder/scopes.h"

#include "base/fail.h"
#include "formats/weight_store.h"
#include "models/common/loading.h"

namespace warploom::decoder {

Scopes find_scopes(const DecoderConfig& config, const Weights& weights) {
  // The vision towers of multimodal models have layers too, but none with this name.
  const std::string mark = "input_layernorm.weight";
  const std::optional<Weights> body = scope_holding(weights, "layers.0." + mark);
  if (!body) {
    fail(ErrorKind::bad_data,
         "these are not the weights of a language model: no name ends in 'layers.0.{}'", mark);
  }
  const std::optional<Weights> head = scope_holding(weights, "lm_head.weight");
  if (!head && !config.tied_embeddings) {
    fail(ErrorKind::bad_data,
         "the config has 'tie_word_embeddings' off, but the weights lack 'lm_head.weight'");
  }

  // Of two tied weights, a file may keep either one.
  const Weights embedding = *body / "embed_tokens";
  Scopes scopes{*body, embedding, head ? *head / "lm_head" : embedding};
  if (config.tied_embeddings && !embedding.contains("weight")) scopes.embedding = scopes.head;

  check_weight(scopes.embedding, "weight", {config.vocabulary, config.width});
  check_weight(scopes.head, "weight", {config.vocabulary, config.width});
  constexpr std::string_view usual_prefix = "model.";
  for (const auto& [name, shape] : config.weight_shapes()) {
    if (name.starts_with(usual_prefix) && !name.ends_with("embed_tokens.weight")) {
      check_weight(*body, name.substr(usual_prefix.size()), shape);
    }
  }
  check_depth(*body, std::ssize(config.layers), mark);
  return scopes;
}

DType matrix_type(const Weights& body) {
  const formats::StoredWeight& matrix =
      body.store().at((body / "layers.0.self_attn.q_proj.weight").scope());
  return matrix.quantise_to.value_or(matrix.type().dtype);
}

}  // namespace warploom::decoder
