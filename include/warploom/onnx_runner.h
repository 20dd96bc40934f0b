#pragma once

#include "warploom/onnx.h"

namespace warploom {

class OnnxRunner : public GraphRunner {
 public:
  OnnxRunner(OnnxModel model, Device device,
             CompileOptions options = CompileOptions::profile("encoder"));

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
  const OnnxModel& model() const;
  NamedArrays operator()(const NamedArrays& inputs) const;
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)
};

}  // namespace warploom
