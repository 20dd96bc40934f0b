#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "formats/gguf.h"
#include "formats/gguf_types.h"
#include "formats/weight_store.h"
#include "warploom/reporter.h"

namespace warploom::formats {

/// A tensor that is to be written, and how it comes from its source.
struct GgufTensor {
  std::string name;
  StoredWeight source;
  DType dtype = DType::f32;
  float offset = 0;  ///< Added to every value.

  /// If not zero, each run of this many rows, or elements of a vector, has its halves interleaved.
  std::int64_t interleaved_run = 0;
};

struct GgufContents {
  GgufMetadata metadata;
  std::vector<GgufTensor> tensors;
};

/// Writes GGUF version 3, atomically. Tensors are converted a few megabytes at a time.
void write_gguf(const std::filesystem::path& path, GgufContents contents, int threads = 1,
                const Reporter& reporter = {});

/// Throws for a type that GGUF lacks.
const GgufType& gguf_type_of(DType dtype);

}  // namespace warploom::formats
