// The fallbacks are those of transformers, which may leave defaults out of the file.

#include "models/sam/config.h"

#include <algorithm>

#include "base/fail.h"
#include "models/common/loading.h"

namespace warploom::sam {

void check_multiple(const Config& config, std::string_view what, std::int64_t size,
                    std::int64_t step) {
  if (size > 0 && size % step == 0) return;
  fail(ErrorKind::bad_data, "{}: {} is {}, and must be a multiple of {}", config.origin(), what,
       size, step);
}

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

HeadConfig read_head(const Config& config, std::int64_t usual_image_size) {
  const Config prompts = object_or_empty(config, "prompt_encoder_config");
  const Config decoder = object_or_empty(config, "mask_decoder_config");
  HeadConfig c{read_stack(decoder, {256, 2, 8, 2048})};
  c.source = config;
  c.mlp_width = read_size(decoder, "mlp_dim", 2048);
  c.cross_width = c.width / read_size(decoder, "attention_downsample_rate", 2);
  c.candidates = read_size(decoder, "num_multimask_outputs", 3, max_layers);
  c.score_depth = read_size(decoder, "iou_head_depth", 3, max_layers);
  c.score_width = read_size(decoder, "iou_head_hidden_dim", 256);
  c.stability_margin = decoder.number("dynamic_multimask_stability_delta", 0.05);
  if (decoder.boolean("dynamic_multimask_via_stability", true)) {
    c.min_stability = decoder.number("dynamic_multimask_stability_thresh", 0.98);
  }
  c.image_size = read_square(prompts, "image_size", usual_image_size);
  c.labels = read_size(prompts, "num_point_embeddings", 4);
  c.mask_channels = read_size(prompts, "mask_input_channels", 16);
  c.mask_epsilon = prompts.number("layer_norm_eps", 1e-6);
  c.activation = activation_named(prompts.string("hidden_act", "gelu"));
  check_multiple(decoder, "the width of the tracker's cross-attention", c.cross_width, c.heads);
  return c;
}

MemoryConfig::MemoryConfig(const Config& config, std::int64_t usual_anchors) {
  const auto size = [&](std::string_view key, std::int64_t fallback, std::int64_t largest) {
    return read_size(config, key, fallback, largest);
  };
  width = size("memory_attention_hidden_size", 256, max_width);
  layers = size("memory_attention_num_layers", 4, max_layers);
  mlp_width = read_size(config, "memory_attention_feed_forward_hidden_size", 2048);
  activation = activation_named(config.string("memory_attention_feed_forward_hidden_act", "relu"));
  heads = 1;
  for (const char* key :
       {"memory_attention_num_attention_heads", "memory_attention_downsample_rate"}) {
    refuse_if(config.integer(key, 1) != 1, config, key);
  }
  channels = size("memory_encoder_output_channels", 64, width);
  check_multiple(config, "'memory_encoder_output_channels'", channels, 4);
  check_multiple(config, "'memory_attention_hidden_size'", width, channels);
  rope_base = object_or_empty(config, "rope_parameters")
                  .number("rope_theta", config.number("memory_attention_rope_theta", 10000));

  recent = size("num_maskmem", 7, 64) - 1;
  anchors = config.integer("max_cond_frame_num", usual_anchors);
  refuse_if(anchors == 0 || anchors > 64, config, "max_cond_frame_num");
  pointers = size("max_object_pointers_in_encoder", 16, 32);
  dates_pointers = config.boolean("enable_temporal_pos_encoding_for_object_pointers", true);
  marks_occlusion = config.boolean("enable_occlusion_spatial_embedding", true);

  mask_scale = config.number("sigmoid_scale_for_mem_enc", 20);
  mask_bias = config.number("sigmoid_bias_for_mem_enc", -10);
  mask_kernel = size("mask_downsampler_kernel_size", 3, 64);
  mask_stride = size("mask_downsampler_stride", 2, 16);
  mask_padding = config.integer("mask_downsampler_padding", 1);
  refuse_if(config.integer("mask_downsampler_total_stride", 16) != 16, config,
            "mask_downsampler_total_stride");
  refuse_if(mask_stride != 2 && mask_stride != 4, config, "mask_downsampler_stride");
  mask_layers = 8 / mask_stride;
  mask_activation = activation_named(config.string("mask_downsampler_hidden_act", "gelu"));
  fuser_layers = size("memory_fuser_num_layers", 2, max_layers);
  fuser_width = read_size(config, "memory_fuser_intermediate_dim", 1024);
  fuser_kernel = size("memory_fuser_kernel_size", 7, 64);
  fuser_activation = activation_named(config.string("memory_fuser_hidden_act", "gelu"));

  fewest_ambiguous = config.integer("multimask_min_pt_num", 0);
  most_ambiguous = config.boolean("multimask_output_in_sam", true)
                       ? config.integer("multimask_max_pt_num", 1)
                       : -1;
  ambiguous_while_tracking = config.boolean("multimask_output_for_tracking", true);
}

bool MemoryConfig::is_supported(const Config& config) {
  try {
    const MemoryConfig parsed(config, 1);
    return true;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    return false;
  }
}

}  // namespace warploom::sam
