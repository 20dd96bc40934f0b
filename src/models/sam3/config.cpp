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

constexpr std::int64_t max_side = 1 << 14, max_width = 1 << 16;

/// In patches, of which SAM 3 has 72. No weight's shape depends on it, and memory goes as its
/// square.
constexpr std::int64_t max_grid_side = 512;

void check_multiple(const Config& config, std::string_view what, std::int64_t size,
                    std::int64_t step) {
  if (size > 0 && size % step == 0) return;
  fail(ErrorKind::bad_data, "{}: {} is {}, and must be a multiple of {}", config.origin(), what,
       size, step);
}

/// A size that is one number or two. The reference's rotary positions take the first as the width.
std::array<std::int64_t, 2> read_sides(const Config& config, std::string_view key,
                                       std::int64_t fallback) {
  const std::vector<std::int64_t> sides = config.integers(key, {fallback});
  const auto is_side = [](std::int64_t side) { return side >= 1 && side <= max_side; };
  if (sides.empty() || sides.size() > 2 || !std::ranges::all_of(sides, is_side)) {
    fail(ErrorKind::bad_data, "{}: '{}' must be one or two sizes from 1 to {}", config.origin(),
         key, max_side);
  }
  return {sides.front(), sides.back()};
}

std::int64_t read_square(const Config& config, std::string_view key, std::int64_t fallback) {
  const auto [width, height] = read_sides(config, key, fallback);
  if (width != height)
    fail(ErrorKind::unsupported, "{}: '{}' must be square", config.origin(), key);
  return width;
}

Stack read_stack(const Config& config, const Stack& usual) {
  const char* depth = config.contains("num_layers") ? "num_layers" : "num_hidden_layers";
  Stack stack = usual;
  stack.width = read_size(config, "hidden_size", usual.width, max_width);
  stack.layers = read_size(config, depth, usual.layers, max_layers);
  stack.heads = read_size(config, "num_attention_heads", usual.heads);
  stack.mlp_width = read_size(config, "intermediate_size", usual.mlp_width);
  if (config.contains("hidden_act"))
    stack.activation = activation_named(config.string("hidden_act"));
  check_multiple(config, "'hidden_size'", stack.width, stack.heads);
  return stack;
}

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

InteractiveConfig read_interactive(const Config& tracker) {
  const Config prompts = object_or_empty(tracker, "prompt_encoder_config");
  const Config decoder = object_or_empty(tracker, "mask_decoder_config");
  InteractiveConfig c{read_stack(decoder, {256, 2, 8, 2048})};
  c.neck = read_neck(object_or_empty(tracker, "vision_config"), 3);
  c.mlp_width = read_size(decoder, "mlp_dim", 2048);
  c.cross_width = c.width / read_size(decoder, "attention_downsample_rate", 2);
  c.candidates = read_size(decoder, "num_multimask_outputs", 3, max_layers);
  c.score_depth = read_size(decoder, "iou_head_depth", 3, max_layers);
  c.score_width = read_size(decoder, "iou_head_hidden_dim", 256);
  c.stability_margin = decoder.number("dynamic_multimask_stability_delta", 0.05);
  if (decoder.boolean("dynamic_multimask_via_stability", true)) {
    c.min_stability = decoder.number("dynamic_multimask_stability_thresh", 0.98);
  }
  c.image_size = read_square(prompts, "image_size", 1008);
  c.labels = read_size(prompts, "num_point_embeddings", 4);
  c.mask_channels = read_size(prompts, "mask_input_channels", 16);
  c.mask_epsilon = prompts.number("layer_norm_eps", 1e-6);
  c.activation = activation_named(prompts.string("hidden_act", "gelu"));
  check_multiple(decoder, "the width of the tracker's cross-attention", c.cross_width, c.heads);
  return c;
}

}  // namespace

ModelConfig::ModelConfig(const Config& config) {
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
  if (type == "sam3_video")
    interactive = read_interactive(object_or_empty(config, "tracker_config"));
}

}  // namespace warploom::sam3
