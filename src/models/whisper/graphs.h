#pragma once

// The graphs that a session runs. Their sizes are "batch", "tokens", and for the caches "slots" and
// "cross_slots". A "window" or one of "places" is a slot of the cross caches.

#include "models/whisper/network.h"
#include "models/whisper/vocabulary.h"

namespace warploom::whisper {

/// The rows of a step go to the device in one copy, as "rows" [field, batch].
namespace field {
enum : std::uint8_t {
  token,
  length,
  window,
  slot,
  shared,
  shared_slot,
  parent_slot,
  allowed_text,
  first_timestamp,
  end_timestamp,
  count
};
}  // namespace field

struct Graphs {
  Graphs(WhisperNetwork whole, Vocabulary tokens, std::vector<Head> heads, DType cache_type);

  /// "samples" to "features".
  Graph log_mel() const;
  Graph encoder() const;
  Graph cross_kv() const;

  /// "places" holds the window, and then the first and the end frame of each row. Gives "chances".
  Graph language() const;

  /// "places" holds the window, the slot, and the token after which "no_speech" is taken.
  Graph prefill() const;

  /// The "logprobs" of "input_ids".
  Graph score() const;

  /// The `count` best "tokens" of each row, with their "scores".
  Graph step(std::int64_t count, bool samples) const;

  /// "places" holds the window, and the tokens and frames that are not padding. Gives "attention".
  Graph align() const;

  WhisperNetwork network;
  Vocabulary vocabulary;
  std::vector<Head> alignment_heads;
  WhisperCaches caches;
};

}  // namespace warploom::whisper
