#pragma once

#include "formats/gguf_writer.h"
#include "warploom/checkpoint.h"

namespace warploom::decoder {

/// A decoder in safetensors as llama.cpp expects it, with every tensor in f32. Throws for a setting
/// that GGUF cannot express, and warns of one that llama.cpp will ignore.
/// Nothing for a family that Warploom does not write so.
std::optional<formats::GgufContents> describe_for_llama_cpp(const Checkpoint& source,
                                                            const Reporter& reporter);

}  // namespace warploom::decoder
