#pragma once

// The graphs that a session runs. Their sizes are "batch", "tokens" and
// "cross_slots". A "window" or one of "places" is a slot of the cross caches.

#include "models/whisper/network.h"
#include "models/whisper/vocabulary.h"

namespace warploom::whisper {

struct Graphs {
  Graphs(WhisperNetwork whole, Vocabulary tokens, std::vector<Head> heads, DType cache_type);

  /// "samples" to "features".
  Graph log_mel() const;
  Graph encoder() const;
  Graph cross_kv() const;

  /// "places" holds the window, and then the first and the end frame of each row. Gives "chances".
  Graph language() const;

  /// The "logprobs" of "input_ids".
  Graph score() const;

  /// From a step's "logits", and the text and range of timestamps that "rules" [3, batch] allow, to
  /// "choices". Those are in the order of Choices, with `count` tokens; the log total of all logits
  /// is there if it `totals`.
  /// Each row's first token is also left in the state "chosen"; see DeviceRunner.
  Graph choice(std::int64_t count, bool samples, bool totals, std::int64_t most_rows) const;

  /// "places" holds the window, and the tokens and frames that are not padding. Gives "attention".
  Graph align() const;

  WhisperNetwork network;
  Vocabulary vocabulary;
  std::vector<Head> alignment_heads;
  WhisperCaches caches;
};

}  // namespace warploom::whisper
