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
});

/// What an architecture adds to those, or has in their place. It is for each whose name starts so.
struct OwnName {
  std::string_view architecture;
  Renaming renaming;
};

constexpr auto own_names = std::to_array<OwnName>({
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
    {"gpt2", {"position_embd", "model.embed_positions"}},
    {"gpt2", {"blk.#.attn_qkv", "model.layers.#.self_attn.qkv_proj"}},
    {"phi3", {"rope_factors_long", "model.rope_factors_long"}},
    {"phi3", {"rope_factors_short", "model.rope_factors_short"}},
    {"phi3", {"blk.#.attn_qkv", "model.layers.#.self_attn.qkv_proj"}},
    {"phi3", {"blk.#.ffn_up", "model.layers.#.mlp.gate_up_proj"}},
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
