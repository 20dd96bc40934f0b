#include "models/bert/kind.h"
#include "models/decoder/kind.h"
#include "models/flux2/kind.h"
#include "models/registry/registry.h"
#include "models/sam2/kind.h"
#include "models/sam3/kind.h"
#include "models/whisper/kind.h"

namespace warploom::registry {

// The first row that recognises a file gets it. The decoders take any other file of llama.cpp's.
std::vector<ModelKind>& model_kinds() {
  static std::vector<ModelKind> kinds = {
      whisper::kind(), flux2::kind(), bert::kind(), decoder::kind(), sam3::kind(), sam2::kind(),
  };
  return kinds;
}

}  // namespace warploom::registry
