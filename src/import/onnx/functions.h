#pragma once

// The functions that a model defines for itself.

#include "import/onnx/model.h"

namespace warploom::onnx {

struct LocalFunction {
  Body body;
  Attributes defaults;
};

/// By the name that Node::op gives.
using Functions = std::map<std::string, LocalFunction>;

/// Replaces each call, in `body` and the graphs within it, by the function's nodes.
void inline_functions(Body& body, const Functions& functions);

}  // namespace warploom::onnx
