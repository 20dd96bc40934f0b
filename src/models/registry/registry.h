#pragma once

#include "models/registry/kind.h"

namespace warploom::registry {

/// It may be changed only while no other thread uses the library.
std::vector<ModelKind>& model_kinds();

/// Null if Warploom has no such model; `kind_of` throws instead.
const ModelKind* find_kind(const Config& config);
const ModelKind* find_kind(const Checkpoint& checkpoint);
const ModelKind& kind_of(const Config& config);
const ModelKind& kind_of(const Checkpoint& checkpoint);

/// As the graphs of its kind take it. A wrong model is refused before its weights are fetched.
Model read_model(const Checkpoint& checkpoint, bool with_weights);

/// For listing any checkpoint, of a known kind or not.
Model list_model(const Checkpoint& checkpoint);

/// The options of a compile profile, as they suit this model.
CompileOptions options_for(const Model& model, std::string_view profile, Precision precision);

}  // namespace warploom::registry
