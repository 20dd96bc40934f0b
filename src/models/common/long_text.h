#pragma once

// Tokenizing takes far more time and memory than its text, so a text that is much longer than a
// model can read is dealt with first, at a cost that depends only on what the model can read.

#include <cstdint>
#include <string_view>

#include "warploom/tokenizer.h"

namespace warploom {

/// The start of `text` that makes about twice `tokens` tokens, in whole characters; all of it
/// unless it is far too long to make only `tokens`.
std::string_view ample_start(const Tokenizer& tokenizer, std::string_view text,
                             std::int64_t tokens);

/// The same, of its end.
std::string_view ample_end(const Tokenizer& tokenizer, std::string_view text, std::int64_t tokens);

}  // namespace warploom
