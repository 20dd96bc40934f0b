#include "base/fail.h"
#include "media/voice.h"

namespace warploom {

VoiceDetector::VoiceDetector(const std::string& model, const Reporter& /*reporter*/) {
  fail(ErrorKind::unsupported, "cannot load {}: this build does not read ONNX files", model);
}

}  // namespace warploom
