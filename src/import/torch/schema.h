#pragma once

// The JSON of torch._export.serde.schema, version 8.

#include <nlohmann/json_fwd.hpp>

#include "import/torch/program.h"

namespace warploom::torch {

/// Reads JSON, and reports what is wrong with it, or what `read` finds missing, as damage.
void with_json(std::string_view text, const std::string& origin,
               const std::function<void(const nlohmann::json&)>& read);

Program program_from(const nlohmann::json& json);

/// Absent for a type or a layout that Warploom lacks.
std::optional<TensorMeta> tensor_meta_from(const nlohmann::json& json);

}  // namespace warploom::torch
