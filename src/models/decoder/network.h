#pragma once

#include <cstdint>
#include <vector>

#include "generate/device_runner.h"
#include "models/common/packed_texts.h"
#include "models/decoder/config.h"
#include "models/decoder/scopes.h"
#include "warploom/device.h"
#include "warploom/graph.h"
#include "warploom/options.h"
#include "warploom/weights.h"

namespace warploom {

/// The states "cache.N.key" and "cache.N.value" are [slots, kv_heads, capacity, head_width]. Graphs
/// that are given the same sizes can share their buffers. A recurrent layer has the f32 states
/// "cache.N.conv" and "cache.N.state" instead, which have slots too.
struct DecoderCaches {
  DType dtype = DType::f32;  ///< See DecoderNetwork::cache_type.
  Dim slots = 1;
  Dim capacity = 4096;
};

/// Which of the optional inputs a graph has.
struct DecoderInputs {
  bool attention_mask = false;     ///< [batch, keys]: false hides a token.
  std::int64_t logit_indices = 0;  ///< [batch, this many]: the only tokens that get logits.

  /// The caller supplies the RoPE tables: "rope_cos" and "rope_sin" are [this many, head_width /
  /// 2], and so are "rope_cos_SLOT" and "rope_sin_SLOT" for each named slot.
  std::int64_t rope_rows = 0;

  /// [batch]: how many of a row's tokens are not padding. Recurrent states take in only those.
  bool token_counts = false;
};

/// A model's graphs. docs/reference/named-graphs.md lists their ports.
class DecoderNetwork {
 public:
  /// Finds the weights under whatever prefix they have, and checks them against the config.
  DecoderNetwork(DecoderConfig config, const Weights& weights);

  /// Every weight of such a model, under the name that transformers gives it.
  static std::map<std::string, Shape> weight_shapes(const DecoderConfig& config);

  const DecoderConfig& config() const { return config_; }

  const decoder::Scopes& scopes() const { return scopes_; }

  /// The type that the matrices are stored in, or are quantised to at load. One stands for all.
  DType matrix_type() const;

  /// For CompileOptions: bf16, whose range these models need, unless the weights are f16.
  DType half_type() const;

  /// Whole sequences from position 0, without a cache.
  Graph logits(const Dim& batch, const Dim& tokens, const DecoderInputs& inputs = {}) const;

  /// For use as a text encoder: the output "hidden_states.K" is the residual stream after K layers,
  /// for each K in `depths`. Later layers, the last norm and the head are not loaded.
  Graph hidden_states(const Dim& batch, const Dim& tokens, const std::vector<std::int64_t>& depths,
                      const DecoderInputs& inputs = {}) const;

  /// For embeddings: the features [1, tokens, width] after the last norm.
  Tensor encode(const PackedTexts& texts) const;

  Graph prefill(const Dim& batch, const Dim& tokens, const DecoderCaches& caches,
                const DecoderInputs& inputs = {}) const;
  Graph step(const Dim& batch, const DecoderCaches& caches, const DecoderInputs& inputs = {}) const;

  /// With a paged cache, for sequences of up to `context` tokens.
  generate::Network for_token_loop(const Device& device, Precision precision, std::int64_t context,
                                   bool quantises_cache) const;

 private:
  DecoderConfig config_;
  decoder::Scopes scopes_;
};

}  // namespace warploom
