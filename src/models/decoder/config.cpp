#include "models/decoder/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "base/fail.h"
#include "models/common/loading.h"
#include "models/decoder/recurrent.h"
#include "models/decoder/recurrent_config.h"
#include "models/decoder/rope.h"

namespace warploom {
namespace {

/// What transformers assumes where a config is silent. A size of 0 follows from the others; but
/// without heads, a family has neither attention nor an MLP.
struct Defaults {
  std::int64_t vocabulary, width, mlp_width, layers, heads, kv_heads, head_width, positions;
};

struct Family {
  std::string_view model_type;
  Defaults defaults;

  /// Reads what sets the family apart, after the sizes.
  void (*read)(const Config& config, DecoderConfig& c);
};

/// Multimodal models, whose "text_config" is of the second type unless it says otherwise.
constexpr auto wrappers = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"gemma3", "gemma3_text"}, {"mistral3", "mistral"}, {"qwen3_5", "qwen3_5_text"}});

void refuse_if(bool is_set, const Config& config, std::string_view key) {
  if (is_set) {
    fail(ErrorKind::unsupported, "{} sets '{}', which is not supported", config.origin(), key);
  }
}

/// Older configs have "rope_scaling" beside the base; newer ones have both in `parameters`.
DecoderConfig::Rope rope_of(const Config& config, const Config& parameters, double base,
                            const DecoderConfig& c) {
  for (const Config& holder : {config, parameters}) {
    refuse_if(holder.number("partial_rotary_factor", 1) != 1, config, "partial_rotary_factor");
  }
  base = parameters.number("rope_theta", config.number("rope_theta", base));
  const Config scaling = object_or_empty(config, "rope_scaling");
  return decoder::read_rope(scaling.keys().empty() ? parameters : scaling, base, c.head_width,
                            c.positions);
}

void read_one_rope(const Config& config, DecoderConfig& c) {
  const Config parameters = object_or_empty(config, "rope_parameters");
  refuse_if(parameters.contains("full_attention") || parameters.contains("sliding_attention"),
            config, "rope_parameters for each type of layer");
  c.ropes[""] = rope_of(config, parameters, 1e4, c);
}

std::int64_t read_window(const Config& config) {
  return config.is_null("sliding_window") ? 0 : read_size(config, "sliding_window", 4096);
}

/// "layer_types" says which layers have the window; without it, `slides` does.
void assign_windows(const Config& config, DecoderConfig& c, std::int64_t window,
                    const std::function<bool(std::int64_t)>& slides) {
  const std::vector<bool> listed = decoder::read_layer_types(config, c, "sliding_attention");
  for (std::int64_t i = 0; i < std::ssize(c.layers); ++i) {
    if (listed.empty() ? slides(i) : listed[i]) c.layers[i].window = window;
  }
}

void read_llama(const Config& config, DecoderConfig& c) {
  read_one_rope(config, c);
  c.qkv_bias = c.output_bias = config.boolean("attention_bias", false);
  c.mlp_bias = config.boolean("mlp_bias", false);
}

void read_mistral(const Config& config, DecoderConfig& c) {
  read_one_rope(config, c);
  assign_windows(config, c, read_window(config), [](std::int64_t) { return true; });
}

void read_qwen(const Config& config, DecoderConfig& c) {
  read_one_rope(config, c);
  if (!config.boolean("use_sliding_window", false)) return;
  const std::int64_t first = config.integer("max_window_layers", 28);
  assign_windows(config, c, read_window(config), [&](std::int64_t i) { return i >= first; });
}

void read_qwen2(const Config& config, DecoderConfig& c) {
  read_qwen(config, c);
  c.qkv_bias = true;
}

void read_qwen3(const Config& config, DecoderConfig& c) {
  read_qwen(config, c);
  c.qkv_bias = c.output_bias = config.boolean("attention_bias", false);
  c.head_norms = true;
}

void read_gemma3(const Config& config, DecoderConfig& c) {
  refuse_if(config.contains("attn_logit_softcapping"), config, "attn_logit_softcapping");
  refuse_if(config.boolean("use_bidirectional_attention", false), config,
            "use_bidirectional_attention");
  c.activation = config.string("hidden_activation", "gelu_pytorch_tanh");
  c.gain_offset = config.boolean("norm_offset_applied", false) ? 0 : 1;
  c.embedding_scale = std::sqrt(c.width);
  c.attention_scale = 1 / std::sqrt(read_size(config, "query_pre_attn_scalar", 256));
  c.logit_cap = config.number("final_logit_softcapping", 0);
  c.tied_embeddings = config.boolean("tie_word_embeddings", true);
  c.head_norms = c.output_norms = true;
  c.qkv_bias = c.output_bias = config.boolean("attention_bias", false);

  const std::int64_t period = read_size(config, "sliding_window_pattern", 6);
  assign_windows(config, c, read_size(config, "sliding_window", 4096),
                 [&](std::int64_t i) { return (i + 1) % period != 0; });
  for (DecoderConfig::Layer& layer : c.layers) layer.rope_slot = layer.window > 0 ? "local" : "";
  const Config parameters = object_or_empty(config, "rope_parameters");
  c.ropes[""] = rope_of(config, object_or_empty(parameters, "full_attention"), 1e6, c);
  c.ropes["local"] =
      decoder::read_rope(object_or_empty(parameters, "sliding_attention"),
                         config.number("rope_local_base_freq", 1e4), c.head_width, c.positions);
}

constexpr auto families = std::to_array<Family>({
    {"llama", {32000, 4096, 11008, 32, 32, 0, 0, 2048}, read_llama},
    {"mistral", {32000, 4096, 14336, 32, 32, 8, 0, 131072}, read_mistral},
    {"qwen2", {151936, 4096, 22016, 32, 32, 32, 0, 32768}, read_qwen2},
    {"qwen3", {151936, 4096, 22016, 32, 32, 32, 128, 32768}, read_qwen3},
    {"gemma3_text", {262208, 2304, 9216, 26, 8, 4, 256, 131072}, read_gemma3},
    {"qwen3_5_text", {248320, 4096, 12288, 32, 16, 4, 256, 32768}, decoder::read_qwen3_5},
    {"mamba2", {32768, 4096, 0, 64, 0, 0, 0, 1 << 24}, decoder::read_mamba2},
});

const Family& family_named(std::string_view type, const Config& config) {
  const auto* family = std::ranges::find(families, type, &Family::model_type);
  if (family == families.end()) {
    fail(ErrorKind::unsupported, "{} has the model_type '{}'; the language models are: {}",
         config.origin(), type, fmt::join(DecoderConfig::model_types(), ", "));
  }
  return *family;
}

void read_sizes(const Config& config, const Defaults& d, DecoderConfig& c) {
  c.vocabulary = read_size(config, "vocab_size", d.vocabulary);
  c.width = read_size(config, "hidden_size", d.width);
  c.layers.resize(read_size(config, "num_hidden_layers", d.layers, 1024));
  c.positions = read_size(config, "max_position_embeddings", d.positions);
  if (d.heads == 0) return;
  c.mlp_width = read_size(config, "intermediate_size", d.mlp_width);
  c.heads = read_size(config, "num_attention_heads", d.heads);
  const bool ungrouped = d.kv_heads == 0 || config.is_null("num_key_value_heads");
  c.kv_heads = read_size(config, "num_key_value_heads", ungrouped ? c.heads : d.kv_heads);
  c.head_width =
      read_size(config, "head_dim", d.head_width != 0 ? d.head_width : c.width / c.heads, 1 << 16);
  if (c.heads % c.kv_heads != 0 || c.head_width % 2 != 0) {
    fail(ErrorKind::bad_data,
         "{}: the {} key and value heads must divide the {} heads, and their width of {} must be "
         "even",
         config.origin(), c.kv_heads, c.heads, c.head_width);
  }
}

}  // namespace

std::vector<bool> decoder::read_layer_types(const Config& config, const DecoderConfig& c,
                                            std::string_view special) {
  const std::vector<std::string> types = config.strings("layer_types", {});
  if (!types.empty() && types.size() != c.layers.size()) {
    fail(ErrorKind::bad_data, "{}: 'layer_types' has {} entries for {} layers", config.origin(),
         types.size(), c.layers.size());
  }
  std::vector<bool> is_special(types.size());
  for (std::size_t i = 0; i < types.size(); ++i) {
    refuse_if(types[i] != "full_attention" && types[i] != special, config, types[i]);
    is_special[i] = types[i] == special;
  }
  return is_special;
}

DecoderConfig::DecoderConfig(const Config& config) {
  Config text = config;
  std::string type = config.string("model_type", "");
  for (const auto& [wrapper, inner] : wrappers) {
    if (type != wrapper) continue;
    text = config.object("text_config");
    type = text.string("model_type", inner);
  }
  const Family& family = family_named(type, config);
  read_sizes(text, family.defaults, *this);
  activation = text.string("hidden_act", "silu");
  epsilon = text.number("rms_norm_eps", 1e-6);
  if (head_width > 0) attention_scale = 1 / std::sqrt(head_width);
  tied_embeddings = text.boolean("tie_word_embeddings", false);
  if (text.boolean("rope_interleaved", false)) rope_pairs = RopePairs::adjacent;
  family.read(text, *this);
  tied_embeddings = config.boolean("tie_word_embeddings", tied_embeddings);
  activation_named(activation);  // Refuses an unknown one before any weight is fetched.
}

std::vector<std::string_view> DecoderConfig::model_types() {
  std::vector<std::string_view> types;
  types.reserve(families.size() + wrappers.size());
  for (const Family& family : families) types.push_back(family.model_type);
  for (const auto& [wrapper, inner] : wrappers) types.push_back(wrapper);
  return types;
}

bool DecoderConfig::has_recurrent_layers() const {
  return std::ranges::any_of(layers, &Layer::is_recurrent);
}

}  // namespace warploom
