#include "models/decoder/gguf_config.h"

// Where a key is absent, the default is the one that llama.cpp has.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/fail.h"
#include "formats/json.h"

namespace warploom::decoder {
namespace {

using nlohmann::json;

/// The metadata under the name of the file's architecture.
struct Hyperparameters {
  explicit Hyperparameters(Config metadata)
      : all(std::move(metadata)), architecture(all.string("general.architecture")) {}

  std::string key(std::string_view name) const { return fmt::format("{}.{}", architecture, name); }
  bool has(std::string_view name) const { return all.contains(key(name)); }
  std::int64_t integer(std::string_view name, std::int64_t fallback) const {
    return all.integer(key(name), fallback);
  }
  double number(std::string_view name, double fallback) const {
    return all.number(key(name), fallback);
  }

  /// Of a setting that has one value, or one for each layer.
  std::pair<std::int64_t, std::int64_t> first_and_last(std::string_view name) const {
    const std::vector<std::int64_t> values = all.integers(key(name));
    if (values.empty()) return {};
    return {values.front(), values.back()};
  }

  std::int64_t size(std::string_view name, std::int64_t largest = 1 << 30) const {
    const std::int64_t value = first_and_last(name).first;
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

std::int64_t rows_of(const Weights& weights, std::string_view table) {
  const Shape shape = weights.type(table).shape;
  return shape.empty() ? 0 : shape[0];
}

json rope_scaling(const Hyperparameters& h) {
  const std::string type = h.all.string(h.key("rope.scaling.type"), "linear");
  const double factor = h.number("rope.scaling.factor", h.number("rope.scale_linear", 0));
  if (type != "none" && type != "linear" && type != "yarn") {
    fail(ErrorKind::unsupported, "{} has the RoPE scaling '{}'; Warploom reads linear and yarn",
         h.all.origin(), type);
  }
  if (h.architecture != "phi3") h.require("rope.scaling.attn_factor", 1);
  if (type == "none" || factor == 0 || (factor == 1 && type == "linear")) return nullptr;
  json scaling{{"rope_type", type}, {"factor", factor}};
  if (type == "linear") return scaling;
  h.require("rope.scaling.yarn_ext_factor", 1);
  if (const double weight = h.number("rope.scaling.yarn_log_multiplier", 0);
      h.architecture == "mistral3") {
    scaling.update({{"mscale", 1}, {"mscale_all_dim", weight}});
  } else if (h.architecture == "deepseek2") {
    scaling.update({{"mscale", 10 * weight}, {"mscale_all_dim", 10 * weight}});
  } else {
    h.require("rope.scaling.yarn_log_multiplier", 0);
  }
  scaling["original_max_position_embeddings"] =
      h.integer("rope.scaling.original_context_length", h.size("context_length"));
  scaling["beta_fast"] = h.number("rope.scaling.yarn_beta_fast", 32);
  scaling["beta_slow"] = h.number("rope.scaling.yarn_beta_slow", 1);
  scaling["truncate"] =
      h.all.boolean(h.key("rope.scaling.yarn_truncate"), h.architecture != "gpt-oss");
  if (h.has("rope.scaling.yarn_attn_factor")) {
    scaling["attention_factor"] = h.number("rope.scaling.yarn_attn_factor", 1);
  }
  return scaling;
}

/// The pattern is a flag for each layer, or the period of the layers without a window.
void add_windows(json& config, const Hyperparameters& h, std::int64_t layers) {
  const std::int64_t window = h.integer("attention.sliding_window", 0);
  const std::int64_t period = h.architecture.starts_with("gemma") ? 6
                              : h.architecture == "gpt-oss"       ? 2
                                                                  : 0;
  const std::vector<std::int64_t> pattern =
      h.all.integers(h.key("attention.sliding_window_pattern"), {period});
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
}

void add_experts(json& config, const Hyperparameters& h, const Weights& /*weights*/) {
  config["num_local_experts"] = h.size("expert_count");
  config["num_experts_per_tok"] = h.size("expert_used_count");
  config["norm_topk_prob"] = true;
  if (h.has("expert_feed_forward_length")) {
    config["moe_intermediate_size"] = h.size("expert_feed_forward_length");
  }
}

void add_llama(json& config, const Hyperparameters& h, const Weights& weights) {
  if (h.integer("expert_count", 0) != 0) {
    config["model_type"] = "mixtral";
    return add_experts(config, h, weights);
  }
  // Mistral is Llama with a window and without biases.
  const bool has_biases = config["attention_bias"] == true || config["mlp_bias"] == true;
  if (config["use_sliding_window"] == true && !has_biases) config["model_type"] = "mistral";
}

void add_granite(json& config, const Hyperparameters& h, const Weights& weights) {
  h.require("expert_shared_feed_forward_length", 0);
  add_experts(config, h, weights);
  config.update({{"attention_multiplier", h.number("attention.scale", 1)},
                 {"embedding_multiplier", h.number("embedding_scale", 1)},
                 {"residual_multiplier", h.number("residual_scale", 1)},
                 {"logits_scaling", h.number("logit_scale", 1)}});
}

void add_mistral3(json& config, const Hyperparameters& h, const Weights& /*weights*/) {
  config["rope_scaling"]["llama_4_scaling_beta"] = h.number("attention.temperature_scale", 0);
}

void add_mrope(json& config, const Hyperparameters& h) {
  if (!h.has("rope.dimension_sections")) return;
  config["rope_scaling"]["mrope_section"] = h.all.integers(h.key("rope.dimension_sections"));
}

void add_qwen3vl(json& config, const Hyperparameters& h, const Weights& weights) {
  add_mrope(config, h);
  if (h.architecture == "qwen3vlmoe") add_experts(config, h, weights);
  // Only their number matters to the text part.
  if (h.integer("n_deepstack_layers", 0) == 0) return;
  config["vision_config"]["deepstack_visual_indexes"] =
      std::vector<int>(h.size("n_deepstack_layers", 4096));
}

void add_gemma(json& config, const Hyperparameters& h) {
  config["rope_local_base_freq"] = h.number("rope.freq_base_swa", 10000);
  if (const double cap = h.number("final_logit_softcapping", 0); cap != 0) {
    config["final_logit_softcapping"] = cap;
  }
}

void add_gemma3(json& config, const Hyperparameters& h, const Weights& /*weights*/) {
  add_gemma(config, h);
  // Converters do not write the scale. The 27B model, of 62 layers, departs from the usual one.
  const std::int64_t scalar = h.size("block_count") == 62
                                  ? h.size("embedding_length") / h.size("attention.head_count")
                                  : config["head_dim"].get<std::int64_t>();
  const double scale = h.number("attention.scale", 0);
  config["query_pre_attn_scalar"] = scale > 0 ? std::llround(1 / (scale * scale)) : scalar;
  config["norm_offset_applied"] = true;
  config["use_bidirectional_attention"] = h.architecture == "gemma-embedding";
}

/// The weight "rope_freqs" stops the pairs that do not turn.
void add_gemma4(json& config, const Hyperparameters& h, const Weights& weights) {
  add_gemma(config, h);
  if (h.integer("expert_count", 0) != 0) {
    add_experts(config, h, weights);
    config.update({{"enable_moe_block", true}, {"top_k_experts", config["num_experts_per_tok"]}});
  }
  config["global_head_dim"] = config["head_dim"];
  config["head_dim"] = h.size("attention.key_length_swa");
  config["rope_parameters"]["full_attention"]["rope_theta"] = config["rope_theta"];
  config["num_global_key_value_heads"] = h.first_and_last("attention.head_count_kv").second;
  config["num_kv_shared_layers"] = h.integer("attention.shared_kv_layers", 0);
  const auto [first_mlp, last_mlp] = h.first_and_last("feed_forward_length");
  config["use_double_wide_mlp"] = last_mlp != first_mlp;
  config["hidden_size_per_layer_input"] = h.integer("embedding_length_per_layer_input", 0);
  // Converters do not write this. The models that are causal in images have embeddings by layer.
  if (config["hidden_size_per_layer_input"] == 0) config["use_bidirectional_attention"] = "vision";
  if (const char* table = "model.embed_tokens_per_layer.weight"; weights.contains(table)) {
    config["vocab_size_per_layer_input"] = rows_of(weights, table);
  }
  const json& types = config["layer_types"];
  const auto global = std::find(types.begin(), types.end(), "full_attention") - types.begin();
  config["attention_k_eq_v"] =
      !(weights / "model.layers" / global).contains("self_attn.v_proj.weight");
}

void add_gpt2(json& config, const Hyperparameters& h, const Weights& /*weights*/) {
  config.update({{"n_embd", h.size("embedding_length")},
                 {"n_inner", h.size("feed_forward_length")},
                 {"n_layer", h.size("block_count")},
                 {"n_head", h.size("attention.head_count")},
                 {"n_positions", h.size("context_length")},
                 {"layer_norm_epsilon", h.number("attention.layer_norm_epsilon", 1e-5)}});
}

void add_partial_rope(json& config, const Hyperparameters& h) {
  // The half keeps the product from rounding down.
  config["partial_rotary_factor"] =
      std::min((static_cast<double>(h.size("rope.dimension_count")) + 0.5) /
                   config["head_dim"].get<double>(),
               1.0);
}

void add_qwen35(json& config, const Hyperparameters& h, const Weights& weights) {
  add_partial_rope(config, h);
  add_mrope(config, h);
  const std::int64_t heads = h.size("ssm.time_step_rank");
  config.update({{"converted_for_llama_cpp", true},
                 {"linear_conv_kernel_dim", h.size("ssm.conv_kernel")},
                 {"linear_key_head_dim", h.size("ssm.state_size")},
                 {"linear_num_key_heads", h.size("ssm.group_count")},
                 {"linear_num_value_heads", heads},
                 {"linear_value_head_dim", h.size("ssm.inner_size") / heads}});
  for (std::int64_t i = 0; json & type : config["layer_types"]) {
    if ((weights / "model.layers" / i++).contains("linear_attn.A")) type = "linear_attention";
  }
  if (h.architecture != "qwen35moe") return;
  add_experts(config, h, weights);
  config["shared_expert_intermediate_size"] = h.size("expert_shared_feed_forward_length");
}

/// DeepSeek-V2 has this architecture too, but routes by a softmax.
void add_deepseek2(json& config, const Hyperparameters& h, const Weights& weights) {
  constexpr std::int64_t sigmoid = 2;
  if (h.integer("expert_gating_func", 0) != sigmoid) {
    fail(ErrorKind::unsupported,
         "{} does not route by a sigmoid; Warploom runs DeepSeek-V3's architecture, not V2's",
         h.all.origin());
  }
  h.require("attention.temperature_scale", 0);
  add_experts(config, h, weights);
  const std::string latent = h.has("attention.key_length_mla") ? "_mla" : "";
  const std::int64_t turned = h.size("rope.dimension_count");
  config.erase("head_dim");
  config.update({{"qk_rope_head_dim", turned},
                 {"qk_nope_head_dim", h.size("attention.key_length" + latent) - turned},
                 {"v_head_dim", h.size("attention.value_length" + latent)},
                 {"kv_lora_rank", h.size("attention.kv_lora_rank")},
                 {"q_lora_rank", nullptr},
                 {"first_k_dense_replace", h.integer("leading_dense_block_count", 0)},
                 {"n_shared_experts", h.size("expert_shared_count")},
                 {"n_group", h.integer("expert_group_count", 1)},
                 {"topk_group", h.integer("expert_group_used_count", 1)},
                 {"norm_topk_prob", h.all.boolean(h.key("expert_weights_norm"), false)},
                 {"routed_scaling_factor", h.number("expert_weights_scale", 1)}});
  if (const std::int64_t rank = h.integer("attention.q_lora_rank", 0)) config["q_lora_rank"] = rank;
}

void add_phi3(json& config, const Hyperparameters& h, const Weights& weights) {
  add_partial_rope(config, h);
  config["original_max_position_embeddings"] =
      h.integer("rope.scaling.original_context_length", h.size("context_length"));
  if (!weights.contains("model.rope_factors_long.weight")) return;
  for (const std::string length : {"long", "short"}) {
    const Array factors = weights.array("model.rope_factors_" + length + ".weight").to(DType::f32);
    config["rope_scaling"][length + "_factor"] =
        std::vector(factors.values<float>().begin(), factors.values<float>().end());
  }
  config["rope_scaling"]["attention_factor"] = h.number("rope.scaling.attn_factor", 1);
}

struct Architecture {
  std::string_view name, model_type;
  void (*add)(json& config, const Hyperparameters& h, const Weights& weights) = nullptr;
  bool interleaves_rope = false;
};

constexpr auto architectures = std::to_array<Architecture>({
    {"llama", "llama", add_llama, true},
    {"mistral3", "ministral3", add_mistral3, true},
    {"smollm3", "smollm3", nullptr, true},
    {"qwen2", "qwen2"},
    {"qwen3", "qwen3"},
    {"qwen3moe", "qwen3_moe", add_experts},
    {"qwen3vl", "qwen3_vl_text", add_qwen3vl},
    {"qwen3vlmoe", "qwen3_vl_moe_text", add_qwen3vl},
    {"qwen35", "qwen3_5_text", add_qwen35},
    {"qwen35moe", "qwen3_5_moe_text", add_qwen35},
    {"gemma3", "gemma3_text", add_gemma3},
    {"gemma-embedding", "gemma3_text", add_gemma3},
    {"gemma4", "gemma4_text", add_gemma4},
    {"phi3", "phi3", add_phi3},
    {"gpt2", "gpt2", add_gpt2},
    {"gpt-oss", "gpt_oss", add_experts},
    {"granitemoe", "granitemoe", add_granite, true},
    {"deepseek2", "deepseek_v3", add_deepseek2},
});

const Architecture& architecture_of(const Hyperparameters& h) {
  const auto* found = std::ranges::find(architectures, h.architecture, &Architecture::name);
  if (found == architectures.end()) {
    fail(ErrorKind::unsupported,
         "{} has the architecture '{}'; the GGUF decoders that Warploom runs are: {}",
         h.all.origin(), h.architecture,
         fmt::join(std::views::transform(architectures, &Architecture::name), ", "));
  }
  if (h.all.contains("prism.hadamard.version")) {
    fail(ErrorKind::unsupported,
         "{} has weights with a Hadamard transform folded in, which Warploom does not undo",
         h.all.origin());
  }
  return *found;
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

}  // namespace

std::string gguf_architecture(const Config& metadata) {
  return std::string(architecture_of(Hyperparameters(metadata)).name);
}

std::int64_t gguf_layer_count(const Config& metadata) {
  const Hyperparameters h(metadata);
  const std::int64_t blocks = h.size("block_count", 4096);
  return blocks - std::clamp<std::int64_t>(h.integer("nextn_predict_layers", 0), 0, blocks - 1);
}

Config config_from_gguf(const Config& metadata, const Weights& weights) {
  const Hyperparameters h(metadata);
  const Architecture& architecture = architecture_of(h);
  const std::int64_t width = h.size("embedding_length"), heads = h.size("attention.head_count");
  const std::int64_t layers = gguf_layer_count(metadata);
  const std::int64_t head_size = h.integer("attention.key_length", width / heads);

  json config{
      {"model_type", architecture.model_type},
      {"vocab_size", rows_of(weights, "model.embed_tokens.weight")},
      {"hidden_size", width},
      {"intermediate_size",
       h.size(h.has("feed_forward_length") ? "feed_forward_length" : "expert_feed_forward_length")},
      {"num_hidden_layers", layers},
      {"num_attention_heads", heads},
      {"num_key_value_heads",
       h.has("attention.head_count_kv") ? h.size("attention.head_count_kv") : heads},
      {"head_dim", head_size},
      {"max_position_embeddings", h.size("context_length")},
      {"rope_theta", h.number("rope.freq_base", 10000)},
      {"rope_scaling", rope_scaling(h)},
      {"rope_interleaved", architecture.interleaves_rope},
      {"tie_word_embeddings", !weights.contains("lm_head.weight")},
      {"attention_bias", weights.contains("model.layers.0.self_attn.q_proj.bias")},
      {"mlp_bias", weights.contains("model.layers.0.mlp.up_proj.bias")},
  };
  add_windows(config, h, layers);
  if (h.architecture != "gpt2")
    config["rms_norm_eps"] = h.all.number(h.key("attention.layer_norm_rms_epsilon"));
  if (architecture.add != nullptr) architecture.add(config, h, weights);
  if (config.contains("head_dim")) {
    h.require("attention.value_length", static_cast<double>(head_size));
    if (!config.contains("partial_rotary_factor"))
      h.require("rope.dimension_count", static_cast<double>(head_size));
  }
  if (!config.contains("num_local_experts")) h.require("expert_count", 0);
  add_token_ids(config, h.all);
  return formats::to_config(std::move(config), h.all.origin());
}

}  // namespace warploom::decoder
