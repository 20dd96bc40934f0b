#pragma once

// When each token is spoken, from where the decoder's cross-attention looks.

#include <vector>

#include "models/whisper/network.h"

namespace warploom::whisper {

struct AlignmentHeads {
  std::vector<Head> heads;
  bool guessed = false;  ///< The checkpoint names none that fit, so these are the upper layers'.
};

AlignmentHeads read_alignment_heads(const WhisperConfig& config, const Config& generation);

/// From the results of `audio_scores`, of which `tokens` [1] by `frames` [1] are in use: each
/// head's weights, standardised over the tokens and median-filtered in time, and then their mean.
Tensor mean_attention(const std::vector<Tensor>& scores, const Tensor& tokens,
                      const Tensor& frames);

/// Dynamic time warping: the path through `count` rows of `attention`, from `first` on, that goes
/// only forwards and collects the most. Returns the frame at which it enters each row.
std::vector<std::int64_t> warp(const Array& attention, std::int64_t first, std::int64_t count,
                               std::int64_t frames);

}  // namespace warploom::whisper
