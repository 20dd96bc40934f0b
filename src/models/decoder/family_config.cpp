#include "models/decoder/family_config.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "models/decoder/rope.h"

namespace warploom::decoder {
namespace {

double rope_number(const Config& config, std::string_view key, double usual) {
  return object_or_empty(config, "rope_scaling")
      .number(key,
              object_or_empty(config, "rope_parameters").number(key, config.number(key, usual)));
}

}  // namespace

void read_sizes(const Config& config, const UsualSizes& usual, DecoderConfig& c) {
  c.vocabulary = read_size(config, "vocab_size", usual.vocabulary);
  c.width = read_size(config, "hidden_size", usual.width);
  c.layers.resize(read_size(config, "num_hidden_layers", usual.layers, max_layers));
  c.positions = read_size(config, "max_position_embeddings", usual.positions);
  c.activation = config.string("hidden_act", "silu");
  c.epsilon = config.number("rms_norm_eps", usual.epsilon);
  c.tied_embeddings = config.boolean("tie_word_embeddings", usual.tied_embeddings);
  if (usual.heads == 0) return;
  c.mlp_width = read_size(config, "intermediate_size", usual.mlp_width);
  c.heads = read_size(config, "num_attention_heads", usual.heads);
  const bool ungrouped = usual.kv_heads == 0 || config.is_null("num_key_value_heads");
  c.kv_heads = read_size(config, "num_key_value_heads", ungrouped ? c.heads : usual.kv_heads);
  c.head_width = read_size(config, "head_dim",
                           usual.head_width != 0 ? usual.head_width : c.width / c.heads, 1 << 16);
  if (c.heads % c.kv_heads != 0 || c.head_width % 2 != 0) {
    fail(ErrorKind::bad_data,
         "{}: the {} key and value heads must divide the {} heads, and their width of {} must be "
         "even",
         config.origin(), c.kv_heads, c.heads, c.head_width);
  }
  c.attention_scale = 1 / std::sqrt(c.head_width);
  if (config.boolean("rope_interleaved", false)) c.rope_pairs = RopePairs::adjacent;
}

Config rope_settings(const Config& config) {
  const Config scaling = object_or_empty(config, "rope_scaling");
  return scaling.keys().empty() ? object_or_empty(config, "rope_parameters") : scaling;
}

double rope_base(const Config& config, double usual) {
  return rope_number(config, "rope_theta", usual);
}

void read_one_rope(const Config& config, DecoderConfig& c, double usual_base) {
  const Config parameters = object_or_empty(config, "rope_parameters");
  refuse_if(parameters.contains("full_attention") || parameters.contains("sliding_attention"),
            config, "rope_parameters for each type of layer");
  refuse_if(rope_number(config, "partial_rotary_factor", 1) != 1, config, "partial_rotary_factor");
  c.ropes[""] =
      read_rope(rope_settings(config), rope_base(config, usual_base), c.head_width, c.positions);
}

std::int64_t turned_features(const Config& config, const DecoderConfig& c, double usual_share) {
  const double share = rope_number(config, "partial_rotary_factor", usual_share);
  const double features = std::floor(share * static_cast<double>(c.head_width));
  if (share > 1 || features < 2 || std::fmod(features, 2) != 0) {
    fail(ErrorKind::bad_data,
         "{}: a 'partial_rotary_factor' of {} does not turn whole pairs of a head's {} features",
         config.origin(), share, c.head_width);
  }
  return static_cast<std::int64_t>(features);
}

void read_grid_pairs(const Config& config, DecoderConfig& c, std::vector<std::int64_t> usual) {
  const std::vector<std::int64_t> sections =
      rope_settings(config).integers("mrope_section", std::move(usual));
  if (sections.size() < 3 || std::ranges::min(sections) < 0) {
    fail(ErrorKind::bad_data, "{}: 'mrope_section' must count the pairs for time, height and width",
         config.origin());
  }
  c.ropes.at("").grid_pairs = {sections[1], sections[2]};
}

std::int64_t read_window(const Config& config, std::int64_t usual) {
  if (!config.contains("sliding_window")) return config.is_null("sliding_window") ? 0 : usual;
  return read_size(config, "sliding_window", usual);
}

std::vector<bool> read_layer_types(const Config& config, const DecoderConfig& c,
                                   std::string_view special,
                                   const std::function<bool(std::int64_t)>& usually) {
  const std::vector<std::string> types = config.strings("layer_types", {});
  if (!types.empty() && types.size() != c.layers.size()) {
    fail(ErrorKind::bad_data, "{}: 'layer_types' has {} entries for {} layers", config.origin(),
         types.size(), c.layers.size());
  }
  for (const std::string& type : types)
    refuse_if(type != "full_attention" && type != special, config, type);
  std::vector<bool> is_special(c.layers.size());
  for (std::int64_t i = 0; i < std::ssize(c.layers); ++i) {
    is_special[i] = types.empty() ? usually(i) : types[i] == special;
  }
  return is_special;
}

void assign_windows(const Config& config, DecoderConfig& c, std::int64_t window,
                    const std::function<bool(std::int64_t)>& usually) {
  const std::vector<bool> slides = read_layer_types(config, c, "sliding_attention", usually);
  for (std::size_t i = 0; i < slides.size(); ++i) c.layers[i].window = slides[i] ? window : 0;
}

}  // namespace warploom::decoder
