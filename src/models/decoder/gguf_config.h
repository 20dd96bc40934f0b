#pragma once

// llama.cpp's metadata, as the config that transformers would have.

#include <string>

#include "warploom/config.h"
#include "warploom/weights.h"

namespace warploom::decoder {

/// Throws for one that cannot be run.
std::string gguf_architecture(const Config& metadata);

/// Without the last few blocks that some models have for drafting tokens.
std::int64_t gguf_layer_count(const Config& metadata);

/// `weights` have transformers' names. Some settings show only in them.
Config config_from_gguf(const Config& metadata, const Weights& weights);

}  // namespace warploom::decoder
