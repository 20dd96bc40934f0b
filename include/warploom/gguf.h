#pragma once

#include <filesystem>

#include "warploom/checkpoint.h"

namespace warploom {

struct GgufOptions {
  DType type = DType::q8_0;  ///< Of the matrices: a float type, or a quantised one that GGUF has.
  int threads = 0;           ///< 0 is all that the process may use.
  Reporter reporter;
};

/// Writes a model as one GGUF file, atomically and in little memory. A language model follows
/// llama.cpp's conventions; any other keeps its tensors' names, and carries its config and
/// tokenizer. See docs/reference/quantisation.md.
void save_gguf(const Checkpoint& source, const std::filesystem::path& path,
               const GgufOptions& options = {});

}  // namespace warploom
