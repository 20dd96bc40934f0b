#pragma once

// Integers of 2 and 4 bits are held in bytes, so a value does not say which type it stands for.

#include "import/onnx/model.h"

namespace warploom::onnx {

/// ONNX's number for the type of each such value.
using NarrowTypes = std::map<std::string, std::int64_t>;

/// Follows the types of ports and weights through the nodes, and writes them as attributes of the
/// few ops whose results depend on them.
void follow_narrow_types(Model& model, NarrowTypes types);

}  // namespace warploom::onnx
