#pragma once

// Limits on a tokenizer's files, and on what they can make of a text. See docs/reference/limits.md.

#include <cstddef>

#include "base/fail.h"

namespace warploom::text {

/// The largest real ones have 33 MB.
constexpr std::size_t max_tokenizer_bytes = 128 << 20;

/// Of the tokens that are searched for in a text, or put in place of its characters.
constexpr std::size_t max_token_bytes = 1024;

/// Each stage may lengthen a text, so a chain of them could fill any memory. NFKD's factor is 11.
inline void check_growth(std::size_t before, std::size_t after) {
  constexpr std::size_t factor = 32, slack = 64;
  if (after <= factor * before + slack) return;
  fail(ErrorKind::unsupported,
       "the tokenizer's stages make a text more than {} times as long, which is the limit", factor);
}

}  // namespace warploom::text
