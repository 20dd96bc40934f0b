#pragma once

#include "warploom/checkpoint.h"

namespace warploom::formats {
class GgufMetadata;
}

namespace warploom::text {

/// Adds the tokenizer.* keys that describe the tokenizer, special tokens and chat template of
/// `source`. Throws for a tokenizer that GGUF has no way to describe.
void add_tokenizer_metadata(const Checkpoint& source, formats::GgufMetadata& out);

}  // namespace warploom::text
