#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warploom/config.h"
#include "warploom/ops.h"

namespace warploom {

namespace decoder {
class Family;
struct VisionType;
}  // namespace decoder

/// What the families of language models have in common.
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

    /// M-RoPE: how many pairs turn with an image token's row, and with its column. Those are the
    /// second and the third of every three. In a text, all three positions are the same.
    std::optional<std::array<std::int64_t, 2>> grid_pairs;
  };

  struct Layer {
    std::int64_t window = 0;  ///< How many of the latest tokens it sees; 0 for all.
    std::string rope_slot;
    bool is_recurrent = false;              ///< It has a scan in place of attention.
    std::optional<std::int64_t> keys_from;  ///< The earlier layer whose keys and values it has.
    bool sees_whole_images = false;         ///< An image's tokens see its later ones too.
  };

  /// Each token goes through `chosen` of `count` gated MLPs.
  struct ExpertSizes {
    std::int64_t count = 0, chosen = 0, hidden = 0;
  };

  /// What transformers calls the parts whose names differ between families.
  struct Names {
    std::string body = "model";
    std::string embedding = "embed_tokens";
    std::string layer_norm = "input_layernorm";
    std::string mark = "layers.0.input_layernorm.weight";  ///< A weight that only the body has.
    std::string matrix = "self_attn.q_proj";               ///< One of the first layer.
  };

  /// From a transformers config.json; of a multimodal model, the text part. Throws for another kind
  /// of model, and for a setting that cannot be honoured.
  explicit DecoderConfig(const Config& config);

  /// The values of "model_type" that the constructor takes.
  static std::vector<std::string_view> model_types();

  bool has_recurrent_layers() const;
  bool has_grid_positions() const;

  /// An image's token has its embedding, what each deepstack layer adds and, with grid positions,
  /// its row and its column.
  std::int64_t image_token_width() const;

  std::string model_type;  ///< Of the text part.
  std::shared_ptr<const decoder::Family> family;

  std::int64_t vocabulary = 0;
  std::int64_t width = 0;
  std::int64_t mlp_width = 0;  ///< 0 if the layers have no MLP.
  ExpertSizes experts;         ///< Zeros if there are none.
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_width = 0;
  std::int64_t positions = 0;  ///< The longest sequence that the model was made for.
  std::vector<Layer> layers;
  std::int64_t draft_layers = 0;  ///< A checkpoint may have so many more, which are not run.

  /// If not 0, the values of attention are this many leading features of its keys.
  std::int64_t latent_width = 0;

  std::map<std::string, Rope> ropes;  ///< By slot; see RopeTables.
  RopePairs rope_pairs = RopePairs::half_split;

  std::string activation;
  double epsilon = 0;
  double gain_offset = 0;  ///< Added to the gain of every norm.
  double attention_scale = 1;
  double logit_cap = 0;  ///< If not 0, logits become cap * tanh(logit / cap).

  const decoder::VisionType* vision = nullptr;  ///< The checkpoint's image encoder, if it is run.
  std::int64_t deepstack_layers = 0;  ///< After so many first layers, images add further features.

  bool tied_embeddings = false;
  bool has_position_table = false;  ///< Then there is no position past `positions`.

  /// If not, a token sees later ones too, and half of a window lies on each side of it.
  bool is_causal = true;

  Names names;
};

}  // namespace warploom
