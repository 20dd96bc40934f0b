#pragma once

#include "models/registry/kind.h"

namespace warploom::bert {

/// Whether it is a GGUF file of llama.cpp's architecture "bert", which XLM-RoBERTa has too.
bool is_llama_cpp_file(const Checkpoint& checkpoint);

/// Under transformers' keys and names, whatever the files' format.
Config read_config(const Checkpoint& checkpoint);
Weights read_weights(const Checkpoint& checkpoint);

}  // namespace warploom::bert
