#pragma once

// What sets one family of language models apart. Each has a file in families/.

#include <functional>
#include <string>
#include <string_view>

#include "generate/batch.h"
#include "models/decoder/config.h"
#include "warploom/nn.h"

namespace warploom::decoder {

/// The weights under one scope, as the blocks that they stand for.
struct Blocks {
  Blocks operator/(std::string_view name) const { return {c, weights / name}; }

  /// The RMS norm of x's last axis.
  Tensor norm(std::string_view name, const Tensor& x) const;
  Tensor linear(std::string_view name, const Tensor& x, std::int64_t out,
                bool needs_bias = false) const;
  /// A linear, as [batch, count, tokens, head_width].
  Tensor heads(std::string_view name, const Tensor& x, std::int64_t count,
               bool needs_bias = false) const;
  /// One linear for the queries, the keys and the values.
  std::pair<Tensor, KeysValues> joined_heads(std::string_view name, const Tensor& x,
                                             bool needs_bias = false) const;
  Tensor gated_mlp(const Tensor& x, std::int64_t hidden, bool needs_bias = false,
                   std::string_view name = "mlp") const;

  const DecoderConfig& c;
  Weights weights;
};

/// How the rows of a batch go on from earlier runs. Without `slots`, nothing is kept.
struct RecurrentRows : generate::StateRows {
  Tensor mask;  ///< Optional booleans [batch, tokens]: false zeroes a token.
};

/// A layer in one pass of the model. A pass with a cache, a pass without and a step of the token
/// loop differ only in here.
struct Layer : Blocks {
  const DecoderConfig::Layer& settings() const { return c.layers[index]; }
  std::string cache_name() const { return "cache." + std::to_string(index); }
  Tensor rotate(const Tensor& x) const {
    return Rotary::in(flow, settings().rope_slot, c.rope_pairs)(x);
  }

  Flow& flow;
  std::int64_t index;
  Tensor positions;  ///< They broadcast to [batch, tokens].
  const RecurrentRows& rows;

  /// Remembers the new keys and values, and gives the heads' results side by side. A layer that has
  /// the keys of another passes none, and one with latent attention passes no values.
  Tensor attend(const Tensor& queries, const KeysValues& fresh, const Tensor& sinks = {}) const {
    return attention(queries, fresh, sinks);
  }

  std::function<Tensor(const Tensor&, const KeysValues&, const Tensor&)> attention;
};

/// As it stands, it is Llama. A subclass reads its settings in its constructor, and overrides the
/// parts that differ.
class Family {
 public:
  virtual ~Family() = default;

  /// Gives a checkpoint the names and layouts that the other functions take.
  virtual Weights adapt(const Weights& stored) const { return stored; }

  /// From the tokens' embeddings, which are the flow's value, to the residual stream.
  virtual void enter(Flow& /*flow*/, const Blocks& /*body*/, const Tensor& /*ids*/,
                     const Tensor& /*positions*/) const {}

  /// The two halves of a layer, each from the residual stream to the residual stream. The second
  /// needs no other token, so the last layer's runs only where logits are wanted.
  virtual Tensor mix(const Layer& layer, const Tensor& x) const;
  virtual Tensor feed_forward(const Blocks& layer, std::int64_t index, const Tensor& x) const;

  virtual Tensor last_norm(const Blocks& body, const Tensor& x) const {
    return body.norm("norm", x);
  }

 protected:
  /// What attention adds to the stream, given that stream's norm.
  virtual Tensor self_attention(const Layer& layer, const Tensor& h) const;

  /// Likewise for the layer's other half.
  virtual Tensor mlp(const Blocks& layer, std::int64_t index, const Tensor& h) const;

  /// Gives projected queries and keys their positions.
  virtual void place(const Layer& layer, Tensor& queries, Tensor& keys) const;

  bool qkv_bias_ = false, output_bias_ = false, mlp_bias_ = false, has_sinks_ = false;
};

}  // namespace warploom::decoder
