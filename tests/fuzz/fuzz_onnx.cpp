#include "harness.h"

namespace warploom {

void fuzz::consume(std::string_view bytes) {
  put_file("in.data", std::string(1 << 13, '\1'));
  use(GraphModel(put_file("model.onnx", bytes)));
}

}  // namespace warploom
