#pragma once

// From logits to tokens, as ops, so that the logits never leave their device.

#include <compare>

#include "warploom/graph.h"

namespace warploom::generate {

/// The vocabulary is reduced in blocks of so many tokens, and then over the blocks.
constexpr std::int64_t block_tokens = 128;

/// The likeliest tokens, up to so many, lie in as many blocks with the highest peaks.
constexpr std::int64_t shortlist_blocks = 64;

/// The rows of the input "settings". One that does not apply is 0.
namespace setting {
enum : std::uint8_t {
  temperature,
  top_k,
  top_p,
  min_p,
  typical_p,
  epsilon,
  eta,
  low_key,
  high_key,
  count
};
}  // namespace setting

/// What "tokens" holds in place of one.
constexpr std::int32_t logits_not_finite = -1, none_allowed = -2;

/// What any row of a step needs. A row is chosen alike in every form that has what it needs.
struct SamplingForm {
  bool edits = false, masks = false;
  bool draws = false;
  bool filters = false;     ///< Top-k, top-p and min-p.
  bool shortlists = false;  ///< Every row that draws has a top-k of `shortlist_blocks` or less.
  bool cutoffs = false;
  bool logprobs = false;

  auto operator<=>(const SamplingForm&) const = default;
};

/// Its sizes are "rows" and "edits", and its ports these:
///
///   logits       f32 [rows, 1, vocabulary, 1]; with edits, a state
///   settings     f32 [setting::count, rows], if it draws
///   places       i32 [2, edits]: rows, and tokens
///   changes      f32 [2, edits]: divisors, and shifts
///   masks        u8 [rows, blocks * block_tokens / 8]
///   tokens       the result, i32 [rows]. It is also left in the state "chosen" [1, 1, most_rows,
///   1]. logprobs     f32 [rows, 1 + listed]: of the token, and then of those of "likeliest" [rows,
///   listed]
Graph sampling_graph(const SamplingForm& form, std::int64_t vocabulary, std::int64_t most_rows);

}  // namespace warploom::generate
