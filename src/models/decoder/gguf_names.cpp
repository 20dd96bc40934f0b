#include "models/decoder/gguf_names.h"

#include <array>
#include <vector>

#include "formats/adapted_weights.h"

namespace warploom::decoder {
namespace {

using formats::Renaming;

constexpr auto usual_names = std::to_array<Renaming>({
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
    {"rope_freqs", "model.rope_freqs"},
    {"blk.#.attn_norm", "model.layers.#.input_layernorm"},
    {"blk.#.attn_q", "model.layers.#.self_attn.q_proj"},
    {"blk.#.attn_k", "model.layers.#.self_attn.k_proj"},
    {"blk.#.attn_v", "model.layers.#.self_attn.v_proj"},
    {"blk.#.attn_output", "model.layers.#.self_attn.o_proj"},
    {"blk.#.attn_q_norm", "model.layers.#.self_attn.q_norm"},
    {"blk.#.attn_k_norm", "model.layers.#.self_attn.k_norm"},
    {"blk.#.ffn_norm", "model.layers.#.post_attention_layernorm"},
    {"blk.#.ffn_gate", "model.layers.#.mlp.gate_proj"},
    {"blk.#.ffn_up", "model.layers.#.mlp.up_proj"},
    {"blk.#.ffn_down", "model.layers.#.mlp.down_proj"},
    {"blk.#.ffn_gate_inp", "model.layers.#.mlp.gate"},
    {"blk.#.ffn_gate_exps", "model.layers.#.mlp.experts.gate_proj"},
    {"blk.#.ffn_up_exps", "model.layers.#.mlp.experts.up_proj"},
    {"blk.#.ffn_gate_up_exps", "model.layers.#.mlp.experts.gate_up_proj"},
    {"blk.#.ffn_down_exps", "model.layers.#.mlp.experts.down_proj"},
});

/// What an architecture adds to those, or has in their place. It is for each whose name starts so.
struct OwnName {
  std::string_view architecture;
  Renaming renaming;
};

constexpr auto own_names = std::to_array<OwnName>({
    {"deepseek2", {"blk.#.attn_q_a", "model.layers.#.self_attn.q_a_proj"}},
    {"deepseek2", {"blk.#.attn_q_a_norm", "model.layers.#.self_attn.q_a_layernorm"}},
    {"deepseek2", {"blk.#.attn_q_b", "model.layers.#.self_attn.q_b_proj"}},
    {"deepseek2", {"blk.#.attn_kv_a_mqa", "model.layers.#.self_attn.kv_a_proj_with_mqa"}},
    {"deepseek2", {"blk.#.attn_kv_a_norm", "model.layers.#.self_attn.kv_a_layernorm"}},
    {"deepseek2", {"blk.#.attn_kv_b", "model.layers.#.self_attn.kv_b_proj"}},
    {"deepseek2", {"blk.#.attn_k_b", "model.layers.#.self_attn.k_b_proj"}},
    {"deepseek2", {"blk.#.attn_v_b", "model.layers.#.self_attn.v_b_proj"}},
    {"deepseek2", {"blk.#.exp_probs_b.bias", "model.layers.#.mlp.gate.e_score_correction_bias"}},
    {"deepseek2", {"blk.#.ffn_gate_shexp", "model.layers.#.mlp.shared_experts.gate_proj"}},
    {"deepseek2", {"blk.#.ffn_up_shexp", "model.layers.#.mlp.shared_experts.up_proj"}},
    {"deepseek2", {"blk.#.ffn_down_shexp", "model.layers.#.mlp.shared_experts.down_proj"}},
    {"gemma", {"blk.#.post_attention_norm", "model.layers.#.post_attention_layernorm"}},
    {"gemma", {"blk.#.ffn_norm", "model.layers.#.pre_feedforward_layernorm"}},
    {"gemma", {"blk.#.post_ffw_norm", "model.layers.#.post_feedforward_layernorm"}},
    {"gemma-embedding", {"dense_2", "dense_2"}},
    {"gemma-embedding", {"dense_3", "dense_3"}},
    {"gemma4", {"per_layer_token_embd", "model.embed_tokens_per_layer"}},
    {"gemma4", {"per_layer_model_proj", "model.per_layer_model_projection"}},
    {"gemma4", {"per_layer_proj_norm", "model.per_layer_projection_norm"}},
    {"gemma4", {"blk.#.inp_gate", "model.layers.#.per_layer_input_gate"}},
    {"gemma4", {"blk.#.proj", "model.layers.#.per_layer_projection"}},
    {"gemma4", {"blk.#.post_norm", "model.layers.#.post_per_layer_input_norm"}},
    {"gemma4", {"blk.#.layer_output_scale.weight", "model.layers.#.layer_scalar"}},
    {"gemma4", {"blk.#.ffn_gate_exps", "model.layers.#.experts.gate_proj"}},
    {"gemma4", {"blk.#.ffn_up_exps", "model.layers.#.experts.up_proj"}},
    {"gemma4", {"blk.#.ffn_gate_up_exps", "model.layers.#.experts.gate_up_proj"}},
    {"gemma4", {"blk.#.ffn_down_exps", "model.layers.#.experts.down_proj"}},
    {"gemma4", {"blk.#.ffn_down_exps.scale", "model.layers.#.router.per_expert_scale"}},
    {"gemma4", {"blk.#.ffn_gate_inp", "model.layers.#.router.proj"}},
    {"gemma4", {"blk.#.ffn_gate_inp.scale", "model.layers.#.router.scale"}},
    {"gemma4", {"blk.#.pre_ffw_norm_2", "model.layers.#.pre_feedforward_layernorm_2"}},
    {"gemma4", {"blk.#.post_ffw_norm_1", "model.layers.#.post_feedforward_layernorm_1"}},
    {"gemma4", {"blk.#.post_ffw_norm_2", "model.layers.#.post_feedforward_layernorm_2"}},
    {"gpt-oss", {"blk.#.post_attention_norm", "model.layers.#.post_attention_layernorm"}},
    {"gpt-oss", {"blk.#.attn_sinks.weight", "model.layers.#.self_attn.sinks"}},
    {"gpt-oss", {"blk.#.ffn_gate_inp", "model.layers.#.mlp.router"}},
    {"gpt2", {"position_embd", "model.embed_positions"}},
    {"gpt2", {"blk.#.attn_qkv", "model.layers.#.self_attn.qkv_proj"}},
    {"phi3", {"rope_factors_long", "model.rope_factors_long"}},
    {"phi3", {"rope_factors_short", "model.rope_factors_short"}},
    {"phi3", {"blk.#.attn_qkv", "model.layers.#.self_attn.qkv_proj"}},
    {"phi3", {"blk.#.ffn_up", "model.layers.#.mlp.gate_up_proj"}},
    {"qwen35", {"blk.#.post_attention_norm", "model.layers.#.post_attention_layernorm"}},
    {"qwen35", {"blk.#.attn_qkv", "model.layers.#.linear_attn.in_proj_qkv"}},
    {"qwen35", {"blk.#.attn_gate", "model.layers.#.linear_attn.in_proj_z"}},
    {"qwen35", {"blk.#.attn_qkv_gate", "model.layers.#.linear_attn.in_proj_qkv_z"}},
    {"qwen35", {"blk.#.ssm_alpha", "model.layers.#.linear_attn.in_proj_a"}},
    {"qwen35", {"blk.#.ssm_beta", "model.layers.#.linear_attn.in_proj_b"}},
    {"qwen35", {"blk.#.ssm_beta_alpha", "model.layers.#.linear_attn.in_proj_b_a"}},
    {"qwen35", {"blk.#.ssm_a", "model.layers.#.linear_attn.A"}},
    {"qwen35", {"blk.#.ssm_dt.bias", "model.layers.#.linear_attn.dt_bias"}},
    {"qwen35", {"blk.#.ssm_conv1d", "model.layers.#.linear_attn.conv1d"}},
    {"qwen35", {"blk.#.ssm_norm", "model.layers.#.linear_attn.norm"}},
    {"qwen35", {"blk.#.ssm_out", "model.layers.#.linear_attn.out_proj"}},
    {"qwen35", {"blk.#.ffn_gate_inp_shexp", "model.layers.#.mlp.shared_expert_gate"}},
    {"qwen35", {"blk.#.ffn_gate_shexp", "model.layers.#.mlp.shared_expert.gate_proj"}},
    {"qwen35", {"blk.#.ffn_up_shexp", "model.layers.#.mlp.shared_expert.up_proj"}},
    {"qwen35", {"blk.#.ffn_down_shexp", "model.layers.#.mlp.shared_expert.down_proj"}},
});

std::vector<Renaming> names_of(std::string_view architecture) {
  std::vector<Renaming> names;
  for (const OwnName& own : own_names) {
    if (architecture.starts_with(own.architecture)) names.push_back(own.renaming);
  }
  names.insert(names.end(), usual_names.begin(), usual_names.end());
  return names;
}

}  // namespace

std::optional<std::string> name_from_gguf(std::string_view architecture, std::string_view name) {
  return formats::new_name(name, names_of(architecture));
}

std::optional<std::string> name_to_gguf(std::string_view architecture, std::string_view name) {
  std::vector<Renaming> names = names_of(architecture);
  for (Renaming& renaming : names) std::swap(renaming.from, renaming.to);
  return formats::new_name(name, names);
}

}  // namespace warploom::decoder
