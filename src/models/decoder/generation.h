#pragma once

#include "models/decoder/batcher.h"
#include "models/decoder/defaults.h"

namespace warploom::decoder {

/// Runs what the cache lacks of the prompt, which must be shorter than `context`, and then one
/// token at a time.
Generation generate(Batcher& batcher, std::int64_t context, const Tokenizer& tokenizer,
                    const Defaults& defaults, std::vector<TokenId> prompt,
                    const GenerateOptions& options);

}  // namespace warploom::decoder
