#pragma once

#include "models/decoder/batcher.h"

namespace warploom::decoder {

/// What a checkpoint says of how to generate.
struct Defaults {
  Defaults(const Checkpoint& checkpoint, const Config& config, const Tokenizer& tokenizer);

  /// These, but for the options that are given.
  Sampling sampling_for(const GenerateOptions& options) const;

  bool samples = false;
  Sampling sampling;
  std::optional<std::int64_t> max_tokens;
  std::vector<TokenId> end_tokens;
};

/// Runs what the cache lacks of the prompt, which must be shorter than `context`, and then one
/// token at a time.
Generation generate(Batcher& batcher, std::int64_t context, const Tokenizer& tokenizer,
                    const Defaults& defaults, std::vector<TokenId> prompt,
                    const GenerateOptions& options);

}  // namespace warploom::decoder
