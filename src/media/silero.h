#pragma once

#include <memory>
#include <string>

#include "media/voice.h"

namespace warploom::media {

/// From an .onnx file: a path, or "owner/repo/file.onnx" on the hub.
std::shared_ptr<const VoiceModel> open_silero(const std::string& name, const Reporter& reporter);

}  // namespace warploom::media
