#include "warploom/onnx_runner.h"

namespace warploom {

OnnxModel::OnnxModel(const std::string& model, const Reporter& reporter)
    : GraphModel(model, reporter) {}

const std::vector<OnnxPort>& OnnxModel::inputs() const { return GraphModel::inputs(); }

const std::vector<OnnxPort>& OnnxModel::outputs() const { return GraphModel::outputs(); }

OnnxGraph OnnxModel::specialise(const NamedArrays& inputs) const {
  return GraphModel::specialise(inputs);
}

std::string OnnxModel::summary() const { return GraphModel::summary(); }

OnnxRunner::OnnxRunner(OnnxModel model, Device device, CompileOptions options)
    : GraphRunner(std::make_shared<const OnnxModel>(std::move(model)), std::move(device),
                  std::move(options)) {}

const OnnxModel& OnnxRunner::model() const {
  return static_cast<const OnnxModel&>(GraphRunner::model());
}

NamedArrays OnnxRunner::operator()(const NamedArrays& inputs) const {
  return GraphRunner::operator()(inputs);
}

}  // namespace warploom
