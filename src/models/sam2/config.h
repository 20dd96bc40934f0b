#pragma once

#include <vector>

#include "models/sam/config.h"

namespace warploom::sam2 {

struct HieraStage {
  std::int64_t blocks = 0, width = 0, heads = 0, window = 0;
};

struct ModelConfig {
  /// From the config.json of a Sam2Model or a Sam2VideoModel.
  explicit ModelConfig(const Config& config);

  /// Of the grid that the mask decoder works on.
  std::int64_t grid_side() const { return head.image_size / 16; }

  std::vector<HieraStage> stages;  ///< Four, each with half the rows and columns of the last.
  std::vector<std::int64_t> global_blocks;
  std::int64_t table_side = 0;  ///< Of the learned positions, which are stretched.
  double mlp_ratio = 0, epsilon = 0;
  Activation activation = gelu;
  std::vector<std::int64_t> top_down_levels;  ///< Those of the neck that add the next coarser one.

  sam::HeadConfig head;
  bool has_video = false;
};

}  // namespace warploom::sam2
