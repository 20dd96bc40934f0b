#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "warploom/config.h"
#include "warploom/nn.h"

namespace warploom::sam3 {

/// The sizes of a stack of transformer layers.
struct Stack {
  std::int64_t width = 0, layers = 0, heads = 0, mlp_width = 0;
  Activation activation = relu;
  double epsilon = 1e-5;
};

struct TrunkConfig : Stack {
  std::int64_t channels = 0, patch = 0;
  std::int64_t image_height = 0, image_width = 0;
  std::int64_t table_size = 0;  ///< Of the learned positions, which are a square.
  std::int64_t window = 0;
  std::vector<std::int64_t> global_layers;
  double rope_base = 0;

  std::int64_t rows() const { return image_height / patch; }
  std::int64_t columns() const { return image_width / patch; }
};

struct NeckConfig {
  std::int64_t width = 0;
  std::vector<std::int64_t> scales;  ///< Of the levels that are used, finest first: 4, 2 or 1.
};

struct TextConfig : Stack {
  std::int64_t vocabulary = 0, positions = 0;
};

/// The part of the tracker that works on one image.
struct InteractiveConfig : Stack {
  NeckConfig neck;
  std::int64_t image_size = 0;
  std::int64_t cross_width = 0;  ///< Inside the attention between tokens and image.
  std::int64_t candidates = 0;   ///< The masks for an ambiguous prompt. One more is the sole mask.
  std::int64_t score_depth = 0, score_width = 0;
  std::int64_t labels = 0, mask_channels = 0;
  double mask_epsilon = 0;

  /// The sole mask gives way to the best candidate unless moving its threshold from -margin to
  /// margin keeps this share of its area.
  double min_stability = 0, stability_margin = 0;
};

struct ModelConfig {
  /// From the config.json of a Sam3Model or a Sam3VideoModel. Throws for another kind of model.
  explicit ModelConfig(const Config& config);

  TrunkConfig trunk;
  NeckConfig neck;
  TextConfig text;
  Stack geometry, encoder, decoder;
  std::int64_t roi_size = 0, queries = 0, mask_heads = 0;
  std::optional<InteractiveConfig> interactive;
};

}  // namespace warploom::sam3
