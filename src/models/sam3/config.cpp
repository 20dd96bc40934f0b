// The fallbacks are those of transformers, which may leave defaults out of the file.

#include "models/sam3/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "models/common/loading.h"
#include "warploom/sam3.h"

namespace warploom::sam3 {
namespace {

TrunkConfig read_trunk(const Config& config) {
  TrunkConfig c{read_stack(config, {1024, 32, 16, 4736, gelu})};
  c.epsilon = config.number("layer_norm_eps", 1e-6);
  c.channels = read_size(config, "num_channels", 3);
  c.patch = read_square(config, "patch_size", 14);
  const auto [width, height] = read_sides(config, "image_size", 1008);
  c.image_width = width;
  c.image_height = height;
  c.table_size = read_square(config, "pretrain_image_size", 336) / c.patch;
  c.window = read_size(config, "window_size", 24, max_grid_side);
  c.global_layers = config.integers("global_attn_indexes", {7, 15, 23, 31});
  c.rope_base = object_or_empty(config, "rope_parameters")
                    .number("rope_theta", config.number("rope_theta", 10000));
  check_multiple(config, "the width of the trunk's heads", c.width / c.heads, 4);
  if (std::min({c.rows(), c.columns(), c.table_size}) == 0) {
    fail(ErrorKind::bad_data, "{}: an image size is less than one patch", config.origin());
  }
  if (std::max(c.rows(), c.columns()) > max_grid_side) {
    fail(ErrorKind::bad_data, "{}: 'image_size' is more than {} patches on a side", config.origin(),
         max_grid_side);
  }
  return c;
}

/// `used` counts the leading levels, or if negative the trailing ones that are left out.
NeckConfig read_neck(const Config& config, std::int64_t used) {
  const std::vector<double> scales = config.contains("scale_factors")
                                         ? config.numbers("scale_factors")
                                         : std::vector<double>{4, 2, 1, 0.5};
  if (used < 0) used += std::ssize(scales);
  NeckConfig neck{read_size(config, "fpn_hidden_size", 256, max_width)};
  for (const std::int64_t scale : {4, 2, 1}) {
    const std::int64_t next = std::ssize(neck.scales);
    if (next < std::min(used, std::ssize(scales)) && scales[next] == scale)
      neck.scales.push_back(scale);
  }
  if (used < 1 || std::ssize(neck.scales) != used) {
    fail(ErrorKind::unsupported,
         "{}: 'scale_factors' is [{}]; the levels in use must fall as 4, 2, 1 do", config.origin(),
         fmt::join(scales, ", "));
  }
  check_multiple(config, "'fpn_hidden_size'", neck.width, 8);
  return neck;
}

/// Without a section the sizes are SAM 3's; inside one, what is left out is CLIP's.
TextConfig read_text(const Config& parent) {
  if (!parent.contains("text_config")) return {{1024, 24, 16, 4096, gelu}, 49408, 32};
  const Config config = parent.object("text_config");
  TextConfig c{read_stack(config, {512, 12, 8, 2048, activation_named("quick_gelu")})};
  c.epsilon = config.number("layer_norm_eps", 1e-5);
  c.vocabulary = read_size(config, "vocab_size", 49408);
  c.positions = read_size(config, "max_position_embeddings", 77);
  return c;
}

TrackerConfig read_tracker(const Config& config) {
  return {read_head(config, 1008), read_neck(object_or_empty(config, "vision_config"), 3)};
}

}  // namespace

ModelConfig::ModelConfig(const Config& config) : source(config) {
  const std::string type = config.string("model_type", "");
  if (type != "sam3" && type != "sam3_video") {
    fail(ErrorKind::bad_data,
         "{} does not describe a SAM 3 model: its model_type is {}. Use a checkpoint in the layout "
         "of transformers, such as {}",
         config.origin(), type.empty() ? "missing" : fmt::format("'{}'", type),
         Sam3::default_model);
  }
  const Config detector = type == "sam3" ? config : object_or_empty(config, "detector_config");
  const Config vision = object_or_empty(detector, "vision_config");
  trunk = read_trunk(object_or_empty(vision, "backbone_config"));
  neck = read_neck(vision, -1);
  text = read_text(detector);

  // These sections state an epsilon that the reference's modules ignore.
  const Config geometry_section = object_or_empty(detector, "geometry_encoder_config");
  const Config decoder_section = object_or_empty(detector, "detr_decoder_config");
  geometry = read_stack(geometry_section, {256, 3, 8, 2048});
  encoder = read_stack(object_or_empty(detector, "detr_encoder_config"), {256, 6, 8, 2048});
  decoder = read_stack(decoder_section, {256, 6, 8, 2048});
  roi_size = read_size(geometry_section, "roi_size", 7, max_side);
  queries = read_size(decoder_section, "num_queries", 200);
  mask_heads =
      read_size(object_or_empty(detector, "mask_decoder_config"), "num_attention_heads", 8);
  check_multiple(config, "'fpn_hidden_size'", neck.width, mask_heads);
  if (type == "sam3_video") tracker = read_tracker(object_or_empty(config, "tracker_config"));
}

}  // namespace warploom::sam3
