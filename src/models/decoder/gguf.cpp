#include "models/decoder/gguf.h"

// Where a key is absent, the default is the one that llama.cpp has.

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "formats/gguf_types.h"
#include "formats/json.h"
#include "formats/weight_store.h"
#include "models/decoder/config.h"
#include "models/decoder/gguf_names.h"

namespace warploom::decoder {
namespace {

using nlohmann::json;

/// The metadata under the name of the file's architecture.
struct Hyperparameters {
  explicit Hyperparameters(Config metadata)
      : all(std::move(metadata)), architecture(all.string("general.architecture")) {
    for (const char* known : {"llama", "qwen2", "qwen3", "gemma3"}) {
      if (architecture == known) return;
    }
    fail(ErrorKind::unsupported,
         "{} has the architecture '{}'; the GGUF decoders that Warploom runs are llama (with "
         "Mistral), qwen2, qwen3 and gemma3",
         all.origin(), architecture);
  }

  std::string key(std::string_view name) const { return fmt::format("{}.{}", architecture, name); }
  bool has(std::string_view name) const { return all.contains(key(name)); }
  std::int64_t integer(std::string_view name, std::int64_t fallback) const {
    return all.integer(key(name), fallback);
  }
  double number(std::string_view name, double fallback) const {
    return all.number(key(name), fallback);
  }

  std::int64_t size(std::string_view name, std::int64_t largest = 1 << 30) const {
    const std::int64_t value = all.integer(key(name));
    if (value >= 1 && value <= largest) return value;
    fail(ErrorKind::bad_data, "{}: \"{}\" is {}, and must be from 1 to {}", all.origin(), key(name),
         value, largest);
  }

  /// For a setting of which only one value is supported.
  void require(std::string_view name, double value) const {
    if (number(name, value) == value) return;
    fail(ErrorKind::unsupported, "{} has \"{}\" of {}, and Warploom supports only {}", all.origin(),
         key(name), number(name, value), value);
  }

  Config all;
  std::string architecture;
};

Weights renamed(const Weights& weights, const std::string& architecture) {
  const formats::WeightStore& stored = weights.store();
  const auto store = std::make_shared<formats::WeightStore>();
  store->origin = stored.origin;
  for (const auto& entry : stored.weights) {
    const std::string& name = entry.first;
    if (name.starts_with("v.") || name.starts_with("mm.")) continue;  // An image encoder.
    const std::optional<std::string> ours = name_from_gguf(architecture, name);
    if (!ours) {
      fail(ErrorKind::unsupported, "{} has the tensor \"{}\", which Warploom's {} has no place for",
           stored.origin, name, architecture);
    }
    store->weights[*ours] = stored.at(name);
  }
  return Weights(store);
}

json rope_scaling(const Hyperparameters& h) {
  const std::string type = h.all.string(h.key("rope.scaling.type"), "linear");
  const double factor = h.number("rope.scaling.factor", h.number("rope.scale_linear", 0));
  if (type != "none" && type != "linear" && type != "yarn") {
    fail(ErrorKind::unsupported, "{} has the RoPE scaling '{}'; Warploom reads linear and yarn",
         h.all.origin(), type);
  }
  h.require("rope.scaling.attn_factor", 1);
  if (type == "none" || factor == 0 || (factor == 1 && type == "linear")) return nullptr;
  json scaling{{"rope_type", type}, {"factor", factor}};
  if (type == "linear") return scaling;
  h.require("rope.scaling.yarn_ext_factor", 1);
  h.require("rope.scaling.yarn_log_multiplier", 0);
  scaling["original_max_position_embeddings"] =
      h.integer("rope.scaling.original_context_length", h.size("context_length"));
  scaling["beta_fast"] = h.number("rope.scaling.yarn_beta_fast", 32);
  scaling["beta_slow"] = h.number("rope.scaling.yarn_beta_slow", 1);
  scaling["truncate"] = h.all.boolean(h.key("rope.scaling.yarn_truncate"), true);
  if (h.has("rope.scaling.yarn_attn_factor")) {
    scaling["attention_factor"] = h.number("rope.scaling.yarn_attn_factor", 1);
  }
  return scaling;
}

/// The pattern is a flag for each layer, or the period of the layers without a window.
void add_windows(json& config, const Hyperparameters& h, std::int64_t layers) {
  const std::int64_t window = h.integer("attention.sliding_window", 0);
  const std::vector<std::int64_t> pattern = h.all.integers(
      h.key("attention.sliding_window_pattern"), {h.architecture == "gemma3" ? 6 : 0});
  if (pattern.size() != 1 && std::ssize(pattern) != layers) {
    fail(ErrorKind::bad_data, "{} has a sliding window pattern of {} entries for {} layers",
         h.all.origin(), pattern.size(), layers);
  }
  for (std::int64_t i = 0; i < layers; ++i) {
    const bool slides =
        pattern.size() > 1 ? pattern[i] != 0 : pattern[0] == 0 || (i + 1) % pattern[0] != 0;
    config["layer_types"].push_back(window > 0 && slides ? "sliding_attention" : "full_attention");
  }
  config["use_sliding_window"] = window > 0;
  if (window > 0) config["sliding_window"] = window;
  // Mistral is Llama with a window and without biases.
  const bool has_biases = config["attention_bias"] == true || config["mlp_bias"] == true;
  if (h.architecture == "llama" && window > 0 && !has_biases) config["model_type"] = "mistral";
}

void add_gemma(json& config, const Hyperparameters& h, std::int64_t head_size) {
  // Converters do not write the scale. The 27B model, of 62 layers, departs from the usual one.
  const std::int64_t scalar = h.size("block_count") == 62
                                  ? h.size("embedding_length") / h.size("attention.head_count")
                                  : head_size;
  const double scale = h.number("attention.scale", 0);
  config["model_type"] = "gemma3_text";
  config["query_pre_attn_scalar"] = scale > 0 ? std::llround(1 / (scale * scale)) : scalar;
  config["rope_local_base_freq"] = h.number("rope.freq_base_swa", 10000);
  config["hidden_activation"] = "gelu_pytorch_tanh";
  config["norm_offset_applied"] = true;
  if (const double cap = h.number("final_logit_softcapping", 0); cap != 0) {
    config["final_logit_softcapping"] = cap;
  }
}

void add_token_ids(json& config, const Config& metadata) {
  for (const char* end : {"eos", "eot", "eom"}) {
    const std::string key = fmt::format("tokenizer.ggml.{}_token_id", end);
    if (metadata.contains(key)) config["eos_token_id"].push_back(metadata.integer(key));
  }
  if (const char* key = "tokenizer.ggml.bos_token_id"; metadata.contains(key)) {
    config["bos_token_id"] = metadata.integer(key);
  }
}

Config config_of(const Hyperparameters& h, const Weights& weights) {
  const std::int64_t width = h.size("embedding_length"), heads = h.size("attention.head_count");
  const std::int64_t layers = h.size("block_count", 4096);
  const std::int64_t head_size = h.integer("attention.key_length", width / heads);
  h.require("attention.value_length", static_cast<double>(head_size));
  h.require("rope.dimension_count", static_cast<double>(head_size));
  const Shape embedding = weights.type("model.embed_tokens.weight").shape;

  json config{
      {"model_type", h.architecture},
      {"vocab_size", embedding.empty() ? 0 : embedding[0]},
      {"hidden_size", width},
      {"intermediate_size", h.size("feed_forward_length")},
      {"num_hidden_layers", layers},
      {"num_attention_heads", heads},
      {"num_key_value_heads", h.integer("attention.head_count_kv", heads)},
      {"head_dim", head_size},
      {"max_position_embeddings", h.size("context_length")},
      {"rms_norm_eps", h.all.number(h.key("attention.layer_norm_rms_epsilon"))},
      {"rope_theta", h.number("rope.freq_base", 10000)},
      {"rope_scaling", rope_scaling(h)},
      {"rope_interleaved", h.architecture == "llama"},
      {"tie_word_embeddings", !weights.contains("lm_head.weight")},
      {"attention_bias", weights.contains("model.layers.0.self_attn.q_proj.bias")},
      {"mlp_bias", weights.contains("model.layers.0.mlp.up_proj.bias")},
  };
  add_windows(config, h, layers);
  if (h.architecture == "gemma3") add_gemma(config, h, head_size);
  add_token_ids(config, h.all);
  return formats::to_config(std::move(config), h.all.origin());
}

std::optional<Config> llama_cpp_metadata(const Checkpoint& checkpoint) {
  const std::optional<Config> metadata = checkpoint.gguf();
  const std::string carried_config = fmt::format("{}config.json", formats::gguf_file_prefix);
  return metadata && !metadata->contains(carried_config) ? metadata : std::nullopt;
}

}  // namespace

DecoderSource open_decoder_source(const Checkpoint& checkpoint) {
  const std::optional<Config> metadata = llama_cpp_metadata(checkpoint);
  if (!metadata) return {checkpoint.config(), checkpoint.weights()};
  const Hyperparameters hyperparameters(*metadata);
  hyperparameters.require("expert_count", 0);
  const Weights weights = renamed(checkpoint.weights(), hyperparameters.architecture);
  return {config_of(hyperparameters, weights), weights};
}

bool is_llama_cpp_file(const Checkpoint& checkpoint) {
  return llama_cpp_metadata(checkpoint).has_value();
}

void check_decoder_kind(const Checkpoint& checkpoint) {
  if (const std::optional<Config> metadata = llama_cpp_metadata(checkpoint)) {
    Hyperparameters(*metadata).require("expert_count", 0);
  } else {
    [[maybe_unused]] const DecoderConfig config(checkpoint.config());
  }
}

Config read_decoder_config(const Checkpoint& checkpoint) {
  return is_llama_cpp_file(checkpoint) ? open_decoder_source(checkpoint).config
                                       : checkpoint.config();
}

}  // namespace warploom::decoder
