#include "models/decoder/recurrent_config.h"

#include <cmath>

#include "base/fail.h"
#include "models/common/loading.h"
#include "models/decoder/rope.h"

namespace warploom::decoder {
namespace {

using Recurrent = DecoderConfig::Recurrent;

constexpr std::int64_t most_taps = 64, most_features = 1 << 16;

void check_groups(const Config& config, const Recurrent& r) {
  if (r.heads % r.groups != 0) {
    fail(ErrorKind::bad_data, "{}: the {} groups of a recurrent layer must divide its {} heads",
         config.origin(), r.groups, r.heads);
  }
}

void read_step_limits(const Config& config, Recurrent& r) {
  if (!config.contains("time_step_limit")) return;
  const std::vector<double> limits = config.numbers("time_step_limit");
  if (limits.size() != 2 || !std::isfinite(limits[0]) || limits[0] > limits[1]) {
    fail(ErrorKind::bad_data, "{}: 'time_step_limit' must be a least and a largest step",
         config.origin());
  }
  r.least_step = limits[0];
  if (std::isfinite(limits[1])) r.largest_step = limits[1];
}

void assign_recurrent_layers(const Config& config, DecoderConfig& c) {
  const std::vector<bool> listed = read_layer_types(config, c, "linear_attention");
  const std::int64_t period = read_size(config, "full_attention_interval", 4);
  for (std::int64_t i = 0; i < std::ssize(c.layers); ++i) {
    c.layers[i].is_recurrent = listed.empty() ? (i + 1) % period != 0 : listed[i];
  }
}

/// Its sections for time, height and width all have one position in a text, and so are plain RoPE.
void read_partial_rope(const Config& config, DecoderConfig& c) {
  const Config parameters = object_or_empty(config, "rope_parameters");
  const Config scaling = object_or_empty(config, "rope_scaling");
  const auto setting = [&](std::string_view key, double fallback) {
    return scaling.number(key, parameters.number(key, config.number(key, fallback)));
  };
  const double share = setting("partial_rotary_factor", 0.25);
  const double features = std::floor(share * static_cast<double>(c.head_width));
  if (share > 1 || features < 2 || std::fmod(features, 2) != 0) {
    fail(ErrorKind::bad_data,
         "{}: a 'partial_rotary_factor' of {} does not turn whole pairs of a head's {} features",
         config.origin(), share, c.head_width);
  }
  c.ropes[""] = read_rope(scaling.keys().empty() ? parameters : scaling, setting("rope_theta", 1e4),
                          static_cast<std::int64_t>(features), c.positions);
}

}  // namespace

void read_mamba2(const Config& config, DecoderConfig& c) {
  c.names = {"backbone", "embeddings", "norm", "norm_f"};
  c.epsilon = config.number("layer_norm_epsilon", 1e-5);
  c.recurrent = {.kind = Recurrent::Kind::mamba2,
                 .heads = read_size(config, "num_heads", 128),
                 .groups = read_size(config, "n_groups", 8),
                 .key_width = read_size(config, "state_size", 128, most_features),
                 .value_width = read_size(config, "head_dim", 64, most_features),
                 .conv_taps = read_size(config, "conv_kernel", 4, most_taps),
                 .conv_bias = config.boolean("use_conv_bias", true),
                 .bias = config.boolean("use_bias", false)};
  check_groups(config, c.recurrent);
  read_step_limits(config, c.recurrent);
  for (DecoderConfig::Layer& layer : c.layers) layer.is_recurrent = true;
}

void read_qwen3_5(const Config& config, DecoderConfig& c) {
  c.recurrent = {.kind = Recurrent::Kind::gated_delta,
                 .heads = read_size(config, "linear_num_value_heads", 32),
                 .groups = read_size(config, "linear_num_key_heads", 16),
                 .key_width = read_size(config, "linear_key_head_dim", 128, most_features),
                 .value_width = read_size(config, "linear_value_head_dim", 128, most_features),
                 .conv_taps = read_size(config, "linear_conv_kernel_dim", 4, most_taps)};
  check_groups(config, c.recurrent);
  assign_recurrent_layers(config, c);
  read_partial_rope(config, c);
  c.gain_offset = 1;
  c.head_norms = c.gated_attention = true;
  c.qkv_bias = c.output_bias = config.boolean("attention_bias", false);
}

}  // namespace warploom::decoder
