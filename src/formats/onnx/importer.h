#pragma once

#include "formats/onnx/model.h"

namespace warploom::onnx {

/// See OnnxModel::specialise.
OnnxGraph specialise(const Model& model, const NamedArrays& inputs);

/// The ops, attributes and types of a model that cannot be imported; empty if there are none.
std::string list_unsupported(const Model& model);

/// The model's graph, and every branch and loop body in it.
std::vector<const Body*> bodies_of(const Model& model);

/// Such as "i64[batch_size, 128]".
std::string declared_type(const OnnxPort& port);

}  // namespace warploom::onnx
