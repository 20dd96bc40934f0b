#pragma once

// Which of a model's files hold its weights, and whether Warploom can compute with them.

#include <string>

#include "formats/file_source.h"
#include "formats/weight_store.h"
#include "warploom/config.h"

namespace warploom::formats {

/// One file of safetensors or of PyTorch's, by its extension.
WeightStore map_weights_file(const std::filesystem::path& path);

/// The file or shards that transformers or diffusers would load.
WeightStore map_weights(FileSource& source);

/// Whether the file or the shard index that `map_weights` wants is on this machine.
bool has_local_weights(FileSource& source);

/// Empty if the model has safetensors, or no GGUF file.
std::string find_only_gguf(FileSource& source, const std::string& model);

/// The error for a config.json whose weights are packed in a way that Warploom cannot run, such as
/// GPTQ. Empty for any other.
std::string foreign_packing(const Config& config);

}  // namespace warploom::formats
