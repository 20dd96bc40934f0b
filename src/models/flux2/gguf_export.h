#pragma once

#include "formats/gguf_writer.h"
#include "warploom/checkpoint.h"

namespace warploom::flux2 {

/// The denoiser under BFL's names, as other programs that read GGUF expect it.
formats::GgufContents describe_for_gguf(const Checkpoint& source, const Reporter& reporter);

}  // namespace warploom::flux2
