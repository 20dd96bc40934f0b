#pragma once

#include "formats/onnx/call.h"

namespace warploom::onnx {

/// Exporters take attention, norms and activations apart. If `call` completes one of them, or adds
/// a bias or a batch norm to a product, this gives the whole as one op. Otherwise it is absent.
/// The call's inputs must have been checked, and have elements.
Tensor recognise(const Call& call);

}  // namespace warploom::onnx
