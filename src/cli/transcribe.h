#pragma once

// What the two modes of `warploom transcribe`, and the server, share.

#include "cli/commands.h"

namespace warploom::cli {

/// For the value of --vad.
std::optional<VoiceDetector> open_detector(const std::string& name, const Reporter& reporter);

AudioReader open_audio(const std::string& name, const TranscribeArguments& arguments,
                       const Reporter& reporter);

void transcribe_live(const Whisper& whisper, AudioReader audio, TranscribeOptions options,
                     const TranscribeArguments& arguments, Console& console);

}  // namespace warploom::cli
