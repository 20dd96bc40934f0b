#pragma once

#include <cstdint>
#include <string>

#include "warploom/config.h"
#include "warploom/types.h"

namespace warploom {

struct WhisperConfig {
  struct Stack {
    std::int64_t layers = 0;
    std::int64_t heads = 0;
    std::int64_t mlp_width = 0;
    std::int64_t positions = 0;
  };

  /// From a transformers config.json. Throws if it describes another kind of model.
  explicit WhisperConfig(const Config& config);

  /// The mel frames of a whole window; the encoder has one position for every two.
  std::int64_t mel_frames() const { return 2 * encoder.positions; }

  std::int64_t width = 0;
  std::int64_t mel_bins = 0;
  std::int64_t vocabulary = 0;
  Stack encoder, decoder;
  std::string activation;
  bool tied_embeddings = true;
};

}  // namespace warploom
