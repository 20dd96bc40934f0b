#pragma once

// What the two modes of `warploom transcribe` share.

#include "cli/commands.h"

namespace warploom::cli {

AudioReader open_audio(const std::string& name, const TranscribeArguments& arguments,
                       const Reporter& reporter);

void transcribe_live(const Whisper& whisper, AudioReader audio, TranscribeOptions options,
                     const TranscribeArguments& arguments, Console& console);

}  // namespace warploom::cli
