#pragma once

#include <span>
#include <vector>

#include "generate/device_runner.h"
#include "models/whisper/scopes.h"
#include "warploom/nn.h"

namespace warploom {

namespace whisper {

/// A cross-attention head of the decoder.
struct Head {
  std::int64_t layer = 0;
  std::int64_t index = 0;
};

}  // namespace whisper

/// The sizes of the states. Graphs that are given the same sizes can share their buffers.
struct WhisperCaches {
  DType dtype = DType::f32;  ///< See choose_cache_type.
  Dim slots = 1;             ///< "self.N.key" and "self.N.value" are [slots, heads, capacity, d].
  std::int64_t capacity = 448;
  Dim cross_slots = 1;  ///< "cross.N.key" and so on are [cross_slots, heads, frames, d].
  std::int64_t frames = 1500;
};

/// Which of the optional inputs `prefill` and `step` have.
struct WhisperInputs {
  bool encoder_hidden_states = false;  ///< Fills the cross caches first, as `cross_kv` does.
  bool key_mask = false;               ///< [batch, capacity]: false hides a cached token.
  bool key_slots = false;              ///< [batch, capacity]: the slot of each cached token.
  std::int64_t logit_indices = 0;      ///< [batch, this many]: the only tokens that get logits.
};

/// Whisper's five graphs. docs/reference/named-graphs.md lists their ports.
class WhisperNetwork {
 public:
  /// Finds the weights under whatever prefix they have, and checks them against the config.
  WhisperNetwork(const WhisperConfig& config, const Weights& weights);

  /// Every weight of such a model, under the name that transformers gives it.
  static std::map<std::string, Shape> weight_shapes(const WhisperConfig& config);

  const WhisperConfig& config() const { return config_; }

  /// See loaded_type. One matrix of the decoder stands for all.
  DType matrix_type() const;

  Graph encoder(const Dim& batch, std::int64_t mel_frames) const;
  Graph decoder(const Dim& batch, const Dim& tokens, std::int64_t frames) const;
  Graph cross_kv(const Dim& batch, const WhisperCaches& caches) const;
  Graph prefill(const Dim& batch, const Dim& tokens, const WhisperCaches& caches,
                const WhisperInputs& inputs = {}) const;
  Graph step(const Dim& batch, const WhisperCaches& caches, const WhisperInputs& inputs = {}) const;

  /// The decoder over the cross caches of `caches`. Its pages hold one token each, so beams share
  /// all that they have in common, and none is ever copied.
  generate::Network for_token_loop(const WhisperCaches& caches) const;

  /// The logits of `ids` [1, tokens] for the window in the cross caches, with no cache of text.
  Tensor text_logits(const WhisperCaches& caches, const Tensor& ids,
                     const Tensor& cross_slots) const;

  /// The logits [rows, choices] of `choices` as the token after `start`. Each row adds its
  /// `bias` [rows, frames] to the scores of the cross-attention.
  Tensor opening_logits(const WhisperCaches& caches, std::int32_t start, const Tensor& choices,
                        const Tensor& bias, const Tensor& cross_slots) const;

  /// How `ids` [1, tokens] attend to the window in the cross caches, before the softmax:
  /// [heads, tokens, frames] for each layer that has any of `heads`.
  std::vector<Tensor> audio_scores(const WhisperCaches& caches, const Tensor& ids,
                                   const Tensor& cross_slots,
                                   std::span<const whisper::Head> heads) const;

 private:
  WhisperNetwork(const WhisperConfig& config, const whisper::Scopes& scopes);
  Embedding embedding() const { return {embedding_, config_.vocabulary, config_.width}; }
  Linear projection() const { return {projection_, config_.width, config_.vocabulary, false}; }

  WhisperConfig config_;
  Weights body_, embedding_, projection_;
};

}  // namespace warploom
