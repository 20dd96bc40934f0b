#pragma once

// From logits to the few tokens that a search needs, as ops, so that the logits stay on the device.
// A reduced row runs on one thread or block, so the vocabulary is reduced in two stages.

#include "models/whisper/vocabulary.h"
#include "warploom/graph.h"

namespace warploom::whisper {

/// Of x [rows, count]; gives [rows, 1].
Tensor log_sum_exp(const Tensor& x);

/// Each is [rows], but for the noise.
struct ChoiceInputs {
  Tensor allowed_text;  ///< See Rules.
  Tensor first_timestamp, end_timestamp;
  Tensor temperature;  ///< Absent if no row samples.
  Tensor noise;        ///< [rows, noise_count]: standard Gumbel variates.
};

struct ChoiceOutputs {
  /// [rows, count]: the likeliest allowed tokens in order or, above temperature 0, a sample first.
  Tensor tokens;
  Tensor logits;     ///< Theirs; minus infinity where the allowed tokens ran out.
  Tensor log_total;  ///< [rows, 1], over the allowed tokens. NaN if the model has overflowed.
};

std::int64_t noise_count(const Vocabulary& vocabulary);

ChoiceOutputs choose(const Tensor& logits, const Vocabulary& vocabulary, const ChoiceInputs& inputs,
                     std::int64_t count);

}  // namespace warploom::whisper
