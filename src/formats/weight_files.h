#pragma once

// Which of a model's files hold its weights.

#include <string>

#include "formats/file_source.h"
#include "formats/weight_store.h"

namespace warploom::formats {

/// One file of safetensors or of PyTorch's, by its extension.
WeightStore map_weights_file(const std::filesystem::path& path);

/// The file or shards that transformers or diffusers would load.
WeightStore map_weights(FileSource& source);

/// Whether the file or the shard index that `map_weights` wants is on this machine.
bool has_local_weights(FileSource& source);

/// Empty if the model has safetensors, or no GGUF file.
std::string find_only_gguf(FileSource& source, const std::string& model);

}  // namespace warploom::formats
