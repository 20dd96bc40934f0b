#pragma once

// Blocks. Each binds its weights by name in its constructor, under the names that PyTorch gives
// them, and is then a function on tensors. Given its sizes, in PyTorch's order, it checks the
// weights' shapes, and `declared_weights` can list them. Without `needs_bias`, a bias is optional.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "warploom/flow.h"
#include "warploom/ops.h"
#include "warploom/weights.h"

namespace warploom {

using Activation = Tensor (*)(const Tensor&);

/// By its name in a transformers config, such as "gelu", "gelu_new" or "silu".
Activation activation_named(std::string_view name);

/// "weight" [out, in] and, if there is one, "bias".
struct Linear {
  explicit Linear(const Weights& w) : weight(w.tensor("weight")), bias(w.optional_tensor("bias")) {}
  Linear(const Weights& w, std::int64_t in, std::int64_t out, bool needs_bias = true);
  Tensor operator()(const Tensor& x) const { return linear(x, weight, bias); }

  Tensor weight, bias;
};

/// "weight" [out, in / groups, kernel...] and, if there is one, "bias".
struct Conv {
  explicit Conv(const Weights& w, ConvOptions options = {})
      : weight(w.tensor("weight")), bias(w.optional_tensor("bias")), options(std::move(options)) {}
  Conv(const Weights& w, std::int64_t in, std::int64_t out, const Shape& kernel,
       ConvOptions options = {}, bool needs_bias = true);
  Tensor operator()(const Tensor& x) const { return conv(x, weight, bias, options); }

  Tensor weight, bias;
  ConvOptions options;
};

/// "weight" [in, out / groups, kernel...] and, if there is one, "bias".
struct ConvTranspose {
  explicit ConvTranspose(const Weights& w, ConvOptions options = {})
      : weight(w.tensor("weight")), bias(w.optional_tensor("bias")), options(std::move(options)) {}
  ConvTranspose(const Weights& w, std::int64_t in, std::int64_t out, const Shape& kernel,
                ConvOptions options = {}, bool needs_bias = true);
  Tensor operator()(const Tensor& x) const { return conv_transpose(x, weight, bias, options); }

  Tensor weight, bias;
  ConvOptions options;
};

/// "weight" [count, width].
struct Embedding {
  explicit Embedding(const Weights& w) : table(w.tensor("weight")) {}
  Embedding(const Weights& w, std::int64_t count, std::int64_t width)
      : table(w.tensor("weight", {count, width})) {}
  Tensor operator()(const Tensor& ids) const { return gather(table, ids); }

  Tensor table;
};

/// "weight" and, if there is one, "bias".
struct LayerNorm {
  explicit LayerNorm(const Weights& w, double epsilon = 1e-5)
      : gain(w.tensor("weight")), bias(w.optional_tensor("bias")), epsilon(epsilon) {}
  LayerNorm(const Weights& w, std::int64_t width, double epsilon)
      : gain(w.tensor("weight", {width})), bias(w.tensor("bias", {width})), epsilon(epsilon) {}
  Tensor operator()(const Tensor& x) const { return layer_norm(x, gain, bias, epsilon); }

  Tensor gain, bias;
  double epsilon;
};

struct RmsNorm {
  RmsNorm(const Weights& w, double epsilon) : gain(w.tensor("weight")), epsilon(epsilon) {}
  RmsNorm(const Weights& w, std::int64_t width, double epsilon)
      : gain(w.tensor("weight", {width})), epsilon(epsilon) {}
  Tensor operator()(const Tensor& x) const { return rms_norm(x, gain, epsilon); }

  Tensor gain;
  double epsilon;
};

struct GroupNorm {
  GroupNorm(const Weights& w, std::int64_t groups, double epsilon = 1e-5)
      : gain(w.tensor("weight")), bias(w.tensor("bias")), groups(groups), epsilon(epsilon) {}
  GroupNorm(const Weights& w, std::int64_t groups, std::int64_t channels, double epsilon)
      : gain(w.tensor("weight", {channels})),
        bias(w.tensor("bias", {channels})),
        groups(groups),
        epsilon(epsilon) {}
  Tensor operator()(const Tensor& x) const { return group_norm(x, groups, gain, bias, epsilon); }

  Tensor gain, bias;
  std::int64_t groups;
  double epsilon;
};

struct Mlp {
  Mlp(const Weights& w, Activation activation, std::string_view up_name = "fc1",
      std::string_view down_name = "fc2")
      : up(w / up_name), down(w / down_name), activation(activation) {}
  Mlp(const Weights& w, std::int64_t width, std::int64_t hidden, Activation activation,
      std::string_view up_name = "fc1", std::string_view down_name = "fc2")
      : up(w / up_name, width, hidden),
        down(w / down_name, hidden, width),
        activation(activation) {}
  Tensor operator()(const Tensor& x) const { return down(activation(up(x))); }

  Linear up, down;
  Activation activation;
};

struct GatedMlp {
  GatedMlp(const Weights& w, Activation activation, std::string_view gate_name = "gate_proj",
           std::string_view up_name = "up_proj", std::string_view down_name = "down_proj")
      : gate(w / gate_name), up(w / up_name), down(w / down_name), activation(activation) {}
  GatedMlp(const Weights& w, std::int64_t width, std::int64_t hidden, Activation activation,
           bool needs_bias = false)
      : gate(w / "gate_proj", width, hidden, needs_bias),
        up(w / "up_proj", width, hidden, needs_bias),
        down(w / "down_proj", hidden, width, needs_bias),
        activation(activation) {}
  Tensor operator()(const Tensor& x) const { return down(activation(gate(x)) * up(x)); }

  Linear gate, up, down;
  Activation activation;
};

/// [batch, tokens, heads * d] to [batch, heads, tokens, d], and back.
Tensor split_heads(const Tensor& x, std::int64_t heads);
Tensor merge_heads(const Tensor& x);

/// base^(-2i / features) for each pair i, rounded as PyTorch rounds it.
std::vector<float> rope_frequencies(std::int64_t features, double base);

/// Rotary position embedding of [batch, heads, tokens, d].
struct Rotary {
  /// From tables that broadcast to [batch, heads, tokens, rotated features / 2].
  Rotary(Tensor cos, Tensor sin, RopePairs pairs = RopePairs::half_split)
      : cos(std::move(cos)), sin(std::move(sin)), pairs(pairs) {}

  /// For integer positions [batch, tokens]. Pair i of the first `features` turns by
  /// position * base^(-2i / features).
  static Rotary at(const Tensor& positions, std::int64_t features, double base = 10000,
                   RopePairs pairs = RopePairs::half_split);

  /// Pair i turns by position * frequencies[i]. These broadcast to [batch, 1, tokens, pairs].
  static Rotary at(const Tensor& positions, const Tensor& frequencies,
                   RopePairs pairs = RopePairs::half_split);

  /// Each of the positions [batch, tokens] takes its row of ready-made tables [positions, pairs].
  static Rotary rows(const Tensor& positions, const Tensor& cos, const Tensor& sin,
                     RopePairs pairs = RopePairs::half_split);

  /// From the tables that a RopeTables stage put in `slot`.
  static Rotary in(const Flow& flow, std::string_view slot = {},
                   RopePairs pairs = RopePairs::half_split);

  Tensor operator()(const Tensor& x) const { return rope(x, cos, sin, pairs); }

  Tensor cos, sin;
  RopePairs pairs;
};

/// A stage that keeps tables for the layers after it; see Rotary::in. Most models need only the
/// default slot, whose name is empty; layers that turn at other rates get slots of their own.
struct RopeTables {
  void operator()(Flow& flow) const;

  Tensor cos, sin;
  std::string slot;
};

struct KeysValues {
  Tensor keys, values;
};

/// One layer's keys and values, kept between runs. It must not outlive its flow.
class KvCache {
 public:
  /// Keeps nothing: `append` returns its arguments. One block so serves with and without a cache.
  KvCache() = default;

  /// Declares the states "NAME.key" and "NAME.value", of `type` [slots, heads, capacity, d].
  /// `starts` and `slots` say where each row is appended; see cache_write.
  KvCache(Flow& flow, const std::string& name, const TensorSpec& type, Tensor starts,
          Tensor slots = {});

  /// Writes [batch, heads, tokens, d] in place, and returns the whole cache.
  KeysValues append(const Tensor& keys, const Tensor& values);

  const KeysValues& contents() const { return contents_; }

 private:
  Flow* flow_ = nullptr;
  KeysValues contents_;
  Tensor starts_, slots_;
};

/// "q_proj", "k_proj", "v_proj" and an output projection, on [batch, tokens, width].
struct MultiHeadAttention {
  struct Options {
    std::int64_t inner = 0;  ///< The width of all heads together; 0 is the outer one.
    std::string_view out_name = "o_proj";
    bool needs_key_bias = true;
  };

  MultiHeadAttention(const Weights& w, std::int64_t heads, std::int64_t width,
                     const Options& options);

  /// The keys and values of `source`, after any that the cache holds.
  KeysValues project(const Tensor& source, KvCache cache = {}) const {
    return cache.append(split_heads(k(source), heads), split_heads(v(source), heads));
  }

  Tensor operator()(const Tensor& x, const KeysValues& memory,
                    const AttentionOptions& options = {}) const {
    const Tensor queries = split_heads(q(x), heads);
    return out(merge_heads(attention(queries, memory.keys, memory.values, options)));
  }

  Tensor operator()(const Tensor& x, const Tensor& keys, const Tensor& values,
                    const AttentionOptions& options = {}) const {
    return (*this)(x, KeysValues{split_heads(k(keys), heads), split_heads(v(values), heads)},
                   options);
  }

  std::int64_t heads;
  Linear q, k, v, out;
};

}  // namespace warploom
