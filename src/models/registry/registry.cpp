#include "models/registry/registry.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/fail.h"

namespace warploom::registry {
namespace {

const ModelKind* recognise(const Checkpoint& checkpoint) {
  for (const ModelKind& kind : model_kinds()) {
    if (kind.recognises != nullptr && kind.recognises(checkpoint)) return &kind;
  }
  return nullptr;
}

}  // namespace

const ModelKind* find_kind(const Config& config) {
  for (const ModelKind& kind : model_kinds()) {
    if (std::ranges::count(kind.model_types, config.string("model_type", "")) != 0) return &kind;
  }
  return nullptr;
}

const ModelKind& kind_of(const Config& config) {
  if (const ModelKind* kind = find_kind(config)) return *kind;
  std::vector<std::string_view> known;
  for (const ModelKind& kind : model_kinds()) {
    known.insert(known.end(), kind.model_types.begin(), kind.model_types.end());
  }
  fail(ErrorKind::unsupported, "{} has the model_type '{}'; Warploom runs: {}", config.origin(),
       config.string("model_type", ""), fmt::join(known, ", "));
}

const ModelKind* find_kind(const Checkpoint& checkpoint) {
  if (const ModelKind* kind = recognise(checkpoint)) return kind;
  return find_kind(checkpoint.optional_config("config.json").value_or(Config()));
}

const ModelKind& kind_of(const Checkpoint& checkpoint) {
  const ModelKind* kind = recognise(checkpoint);
  return kind != nullptr ? *kind : kind_of(checkpoint.config());
}

Model read_model(const Checkpoint& checkpoint, bool with_weights) {
  if (const ModelKind* kind = recognise(checkpoint)) return kind->read(checkpoint, with_weights);
  const Config config = checkpoint.config();
  kind_of(config);
  return {config, with_weights ? checkpoint.weights() : Weights()};
}

Model list_model(const Checkpoint& checkpoint) {
  const ModelKind* kind = recognise(checkpoint);
  if (kind != nullptr && !kind->lists_as_stored) return kind->read(checkpoint, true);
  const Config metadata = checkpoint.gguf().value_or(Config());
  return {checkpoint.optional_config("config.json").value_or(metadata), checkpoint.weights()};
}

CompileOptions options_for(const Model& model, std::string_view profile, Precision precision) {
  CompileOptions options = CompileOptions::profile(profile, precision);
  if (const auto half_type = kind_of(model.config).half_type) options.half_type = half_type(model);
  return options;
}

}  // namespace warploom::registry
