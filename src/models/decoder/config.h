#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/config.h"
#include "warploom/ops.h"

namespace warploom {

struct DecoderConfig {
  /// How fast each pair of features turns, with the model's scaling applied.
  struct Rope {
    std::string scaling = "default";
    std::vector<float> frequencies;
    double magnitude = 1;  ///< Multiplies the tables.

    /// "dynamic" and "longrope" change the frequencies once a sequence is longer than this.
    std::int64_t steady_length = 0;
    double dynamic_factor = 1;
    std::vector<float> long_frequencies;
  };

  struct Layer {
    std::int64_t window = 0;  ///< How many of the latest tokens it sees; 0 for all.
    std::string rope_slot;
    bool is_recurrent = false;  ///< It has a scan in place of attention.
  };

  /// The sizes of recurrent layers. Each head's state is a matrix [key_width, value_width].
  struct Recurrent {
    enum class Kind { mamba2, gated_delta };

    Kind kind = Kind::mamba2;
    std::int64_t heads = 0;
    std::int64_t groups = 0;  ///< Consecutive heads share their queries and keys.
    std::int64_t key_width = 0;
    std::int64_t value_width = 0;
    std::int64_t conv_taps = 0;
    bool conv_bias = false;
    bool bias = false;  ///< Of the projections.
    double least_step = 0;
    std::optional<double> largest_step;
  };

  /// What transformers calls the parts whose names differ between families.
  struct Names {
    std::string body = "model";
    std::string embedding = "embed_tokens";
    std::string layer_norm = "input_layernorm";
    std::string last_norm = "norm";
  };

  /// From a transformers config.json; of a multimodal model, the text part. Throws for another kind
  /// of model, and for a setting that cannot be honoured.
  explicit DecoderConfig(const Config& config);

  /// The values of "model_type" that the constructor takes.
  static std::vector<std::string_view> model_types();

  bool has_recurrent_layers() const;

  std::int64_t vocabulary = 0;
  std::int64_t width = 0;
  std::int64_t mlp_width = 0;  ///< 0 if the layers have no MLP.
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_width = 0;
  std::int64_t positions = 0;  ///< The longest sequence that the model was made for.
  std::vector<Layer> layers;

  std::map<std::string, Rope> ropes;  ///< By slot; see RopeTables.
  RopePairs rope_pairs = RopePairs::half_split;

  std::string activation;
  double epsilon = 0;
  double gain_offset = 0;  ///< Added to the gain of every norm.
  double embedding_scale = 1;
  double attention_scale = 1;
  double logit_cap = 0;  ///< If not 0, logits become cap * tanh(logit / cap).

  bool tied_embeddings = false;
  bool head_norms = false;    ///< Of each head's queries and keys.
  bool output_norms = false;  ///< Of what attention and the MLP add to the residual stream.
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool gated_attention = false;  ///< The projection of each head's queries gives a gate too.

  Recurrent recurrent;
  Names names;
};

namespace decoder {

/// Whether "layer_types" gives each of the layers of `c` the type `special`; empty without that
/// key. Throws for a type that is neither that nor full attention.
std::vector<bool> read_layer_types(const Config& config, const DecoderConfig& c,
                                   std::string_view special);

}  // namespace decoder

}  // namespace warploom
