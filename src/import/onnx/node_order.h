#pragma once

#include "import/onnx/model.h"

namespace warploom::onnx {

/// Moves each node after those that make what it reads. ONNX asks for that order, but converters
/// append nodes where they please, and other runtimes sort. A sorted graph stays as it is.
void sort_nodes(Body& body);

}  // namespace warploom::onnx
