#pragma once

// The names of warploom/graph_model.h, for ONNX. Their members are here because the library's
// symbols may never go.

#include "warploom/graph_model.h"

namespace warploom {

using OnnxAxis = ModelAxis;
using OnnxPort = ModelPort;
using OnnxGraph = SpecialisedGraph;

class OnnxModel : public GraphModel {
 public:
  explicit OnnxModel(const std::string& model, const Reporter& reporter = {});
  OnnxModel(GraphModel model) : GraphModel(std::move(model)) {}

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
  const std::vector<OnnxPort>& inputs() const;
  const std::vector<OnnxPort>& outputs() const;
  OnnxGraph specialise(const NamedArrays& inputs) const;
  std::string summary() const;
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)
};

}  // namespace warploom
