#pragma once

#include <string>
#include <vector>

#include "formats/file_source.h"
#include "formats/gguf.h"
#include "formats/weight_store.h"
#include "warploom/config.h"

namespace warploom::formats {

struct GgufModel {
  Config metadata;  ///< A list of booleans reads as one of zeros and ones.
  WeightStore tensors;
};

/// Maps the file `name`, and if it is one shard of a model, all the others.
GgufModel map_gguf(FileSource& source, const std::string& name);

/// The metadata and the tensors' names, from the start of a large file that is not on this machine
/// yet. Nothing for any other file.
std::optional<GgufModel> peek_gguf(FileSource& source, const std::string& name,
                                   const std::string& origin);

/// The pairs of a file that describe the model, and not how it was split, aligned or quantised.
GgufMetadata copy_gguf_metadata(const std::filesystem::path& path);

}  // namespace warploom::formats
