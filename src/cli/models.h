#pragma once

// Loading a model of any kind for `run`, `inspect` and `bench`.

#include "cli/commands.h"
#include "models/registry/registry.h"

namespace warploom::cli {

using registry::Model;
using registry::ModelKind;
using registry::NamedGraph;

struct LoadOptions {
  bool random_weights = false;  ///< Then the model may be a config.json.
  bool any_kind = false;
  bool never_run = false;  ///< Then random matrices need not be filled.
};
Model load_model(const CommonArguments& common, const LoadOptions& options, Console& console);

}  // namespace warploom::cli
