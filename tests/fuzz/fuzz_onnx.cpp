#include "harness.h"
#include "ir/rewrite.h"
#include "warploom/graph_model.h"

namespace warploom {

void fuzz::consume(std::string_view bytes) {
  put_file("in.data", std::string(1 << 13, '\1'));
  const GraphModel model(put_file("model.onnx", bytes));
  model.summary();
  NamedArrays inputs;
  for (const ModelPort& port : model.inputs()) {
    Shape shape;
    for (const ModelAxis& axis : port.axes.value_or(std::vector<ModelAxis>())) {
      shape.push_back(axis.size.value_or(2));
    }
    if (element_count(shape) > 1 << 16) return;
    inputs[port.name] = Array(port.dtype, shape);
  }
  ir::lower(model.specialise(inputs).graph);
}

}  // namespace warploom
