#pragma once

#include <memory>

#include "warploom/function.h"
#include "warploom/onnx.h"

namespace warploom {

/// Runs an ONNX model on inputs of any shapes, as a Function does. The axes that it has seen change
/// become named sizes. Copies are cheap, and may be used from several threads.
class OnnxRunner {
 public:
  OnnxRunner(OnnxModel model, Device device,
             CompileOptions options = CompileOptions::profile("encoder"));

  const OnnxModel& model() const;

  /// Inputs are converted to the model's types, as by Array::to.
  NamedArrays operator()(const NamedArrays& inputs) const;

  /// Times each kernel of a call, as Context::profile does.
  std::vector<KernelProfile> profile(const NamedArrays& inputs, int runs = 5) const;

  FunctionCounts counts() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace warploom
