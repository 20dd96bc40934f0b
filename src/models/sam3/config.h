#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "models/sam/config.h"

namespace warploom::sam3 {

using namespace sam;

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

struct TrackerConfig : HeadConfig {
  NeckConfig neck;
};

struct ModelConfig {
  /// From the config.json of a Sam3Model or a Sam3VideoModel. Throws for another kind of model.
  explicit ModelConfig(const Config& config);

  TrunkConfig trunk;
  NeckConfig neck;
  TextConfig text;
  Stack geometry, encoder, decoder;
  std::int64_t roi_size = 0, queries = 0, mask_heads = 0;
  std::optional<TrackerConfig> tracker;
  Config source;  ///< For the rules of tracking, which are read when that starts.
};

}  // namespace warploom::sam3
