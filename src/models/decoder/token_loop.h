#pragma once

// A decoder as a model of the token loop.

#include <memory>

#include "generate/language_model.h"
#include "models/decoder/network.h"
#include "warploom/decoder.h"

namespace warploom::decoder {

/// The most that a model was made for, and that a cache can follow exactly.
std::int64_t longest_context(const DecoderConfig& config);

/// Throws for options that are out of range. `draft` is the network of the one in the options.
std::unique_ptr<generate::LanguageModel> open_language_model(const DecoderNetwork& network,
                                                             const Device& device,
                                                             const DecoderOptions& options,
                                                             const DecoderNetwork* draft = nullptr);

}  // namespace warploom::decoder
