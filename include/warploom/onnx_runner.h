#pragma once

#include <memory>

#include "warploom/onnx.h"

namespace warploom {

/// Runs an ONNX model on inputs of any shapes. It compiles for each new set of shapes, and keeps
/// the latest 16. Copies are cheap, and may be used from several threads.
class OnnxRunner {
 public:
  OnnxRunner(OnnxModel model, Device device,
             CompileOptions options = CompileOptions::profile("encoder"));

  const OnnxModel& model() const;

  /// Inputs are converted to the model's types, as by Array::to.
  NamedArrays operator()(const NamedArrays& inputs) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace warploom
