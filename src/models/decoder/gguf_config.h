#pragma once

// llama.cpp's metadata, as the config that transformers would have.

#include <string>

#include "warploom/config.h"
#include "warploom/weights.h"

namespace warploom::decoder {

/// Throws for one that cannot be run.
std::string gguf_architecture(const Config& metadata);

/// `weights` have transformers' names. Some settings show only in them.
Config config_from_gguf(const Config& metadata, const Weights& weights);

}  // namespace warploom::decoder
