// The fallbacks are those of transformers, which may leave defaults out of the file.

#include "models/sam2/config.h"

#include <algorithm>

#include "base/fail.h"
#include "models/common/loading.h"

namespace warploom::sam2 {
namespace {

std::vector<HieraStage> read_stages(const Config& trunk) {
  const auto four = [&](std::string_view key, std::vector<std::int64_t> usual,
                        std::int64_t largest) {
    std::vector<std::int64_t> sizes = trunk.integers(key, std::move(usual));
    if (sizes.size() != 4 || std::ranges::min(sizes) < 1 || std::ranges::max(sizes) > largest) {
      fail(ErrorKind::bad_data, "{}: '{}' must be four sizes from 1 to {}", trunk.origin(), key,
           largest);
    }
    return sizes;
  };
  const auto blocks = four("blocks_per_stage", {1, 2, 7, 2}, max_layers);
  const auto widths = four("embed_dim_per_stage", {96, 192, 384, 768}, sam::max_width);
  const auto heads = four("num_attention_heads_per_stage", {1, 2, 4, 8}, sam::max_width);
  const auto windows = four("window_size_per_stage", {8, 4, 14, 7}, sam::max_grid_side);
  std::vector<HieraStage> stages;
  for (int i = 0; i < 4; ++i) {
    sam::check_multiple(trunk, "a width of 'embed_dim_per_stage'", widths[i], heads[i]);
    if (i < 3) sam::check_multiple(trunk, "a window that is pooled", windows[i], 2);
    refuse_if(i > 0 && widths[i] == widths[i - 1], trunk, "embed_dim_per_stage");
    stages.push_back({blocks[i], widths[i], heads[i], windows[i]});
  }
  return stages;
}

}  // namespace

ModelConfig::ModelConfig(const Config& config)
    : head(sam::read_head(config, 1024)), has_video(config.string("model_type") == "sam2_video") {
  const Config vision = object_or_empty(config, "vision_config");
  const Config trunk = object_or_empty(vision, "backbone_config");
  stages = read_stages(trunk);
  global_blocks = trunk.integers("global_attention_blocks", {5, 7, 9});
  table_side = sam::read_square(trunk, "window_positional_embedding_background_size", 7);
  mlp_ratio = trunk.number("mlp_ratio", 4);
  refuse_if(mlp_ratio <= 0 || mlp_ratio > 64, trunk, "mlp_ratio");
  epsilon = trunk.number("layer_norm_eps", 1e-6);
  activation = activation_named(trunk.string("hidden_act", "gelu"));
  top_down_levels = vision.integers("fpn_top_down_levels", {2, 3});

  for (const auto& [key, usual] : {std::pair("patch_kernel_size", 7),
                                   {"patch_stride", 4},
                                   {"patch_padding", 3},
                                   {"query_stride", 2},
                                   {"num_query_pool_stages", 3}}) {
    refuse_if(sam::read_square(trunk, key, usual) != usual, trunk, key);
  }
  sam::check_multiple(config, "'image_size'", head.image_size, 32);
  sam::check_multiple(config, "'image_size'", head.image_size, 4 * stages[0].window);
  if (grid_side() > sam::max_grid_side) {
    fail(ErrorKind::bad_data, "{}: 'image_size' is more than {}", config.origin(),
         16 * sam::max_grid_side);
  }
}

}  // namespace warploom::sam2
