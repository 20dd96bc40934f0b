#pragma once

#include <span>
#include <vector>

#include "warploom/flow.h"
#include "warploom/whisper.h"

namespace warploom::whisper {

/// A cross-attention head of the decoder.
struct Head {
  std::int64_t layer = 0;
  std::int64_t index = 0;
};

/// The decoder as a part of the pipeline's larger graphs.
struct Graphs {
  /// `prefill`, with `values` in place of its inputs. The flow's value is the logits.
  static Flow continue_text(const WhisperNetwork& network, const WhisperCaches& caches,
                            const std::vector<NamedTensor>& values);

  /// How `ids` [1, tokens] attend to the window in the cross caches, before the softmax:
  /// [heads, tokens, frames] for each layer that has any of `heads`.
  static std::vector<Tensor> audio_scores(const WhisperNetwork& network,
                                          const WhisperCaches& caches, const Tensor& ids,
                                          const Tensor& cross_slots, std::span<const Head> heads);
};

}  // namespace warploom::whisper
