#include "models/whisper/scopes.h"

#include <optional>

#include "base/fail.h"

namespace warploom::whisper {
namespace {

/// The shortest scope that holds `name`. Trainers wrap models, so any prefix may come before it.
std::optional<Weights> scope_holding(const Weights& weights, const std::string& name) {
  if (weights.contains(name)) return weights;
  std::optional<std::string> prefix;
  for (const std::string& full : weights.names()) {
    if (!full.ends_with("." + name)) continue;
    const std::size_t length = full.size() - name.size() - 1;
    if (!prefix || length < prefix->size()) prefix = full.substr(0, length);
  }
  return prefix ? std::optional(weights / *prefix) : std::nullopt;
}

void check_weight(const Weights& scope, std::string_view name, const Shape& shape) {
  const TensorType type = scope.array(name).type();
  if (type.shape != shape || !is_float(type.dtype)) {
    fail(ErrorKind::bad_data,
         "the weight '{}' is {}, but the config implies floats {}; the config and the weights "
         "must come from the same model",
         (scope / name).scope(), to_string(type), to_string(shape));
  }
}

void check_depth(const Weights& stack, std::int64_t layers) {
  if ((stack / "layers" / layers).contains("fc1.weight")) {
    fail(ErrorKind::bad_data,
         "'{}' has more than the {} layers that the config states; the config and the weights "
         "must come from the same model",
         stack.scope(), layers);
  }
}

}  // namespace

Scopes find_scopes(const WhisperConfig& config, const Weights& weights) {
  const std::optional<Weights> body = scope_holding(weights, "encoder.conv1.weight");
  if (!body) {
    fail(ErrorKind::bad_data,
         "these are not the weights of a Whisper model: no name ends in 'encoder.conv1.weight'");
  }
  const std::optional<Weights> head = scope_holding(weights, "proj_out.weight");
  if (!head && !config.tied_embeddings) {
    fail(ErrorKind::bad_data,
         "the config has 'tie_word_embeddings' off, but the weights lack 'proj_out.weight'");
  }

  // Of two tied weights, a file may keep either one.
  const Weights embedding = *body / "decoder.embed_tokens";
  Scopes scopes{*body, embedding, head ? *head / "proj_out" : embedding};
  if (config.tied_embeddings && !scopes.embedding.contains("weight")) {
    scopes.embedding = scopes.projection;
  }

  check_weight(scopes.embedding, "weight", {config.vocabulary, config.width});
  check_weight(scopes.projection, "weight", {config.vocabulary, config.width});
  constexpr std::string_view usual_prefix = "model.";
  for (const auto& [name, shape] : config.weight_shapes()) {
    if (name.starts_with(usual_prefix) && !name.ends_with("embed_tokens.weight")) {
      check_weight(*body, name.substr(usual_prefix.size()), shape);
    }
  }
  check_depth(*body / "encoder", config.encoder.layers);
  check_depth(*body / "decoder", config.decoder.layers);
  return scopes;
}

}  // namespace warploom::whisper
