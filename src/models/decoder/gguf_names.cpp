#include "models/decoder/gguf_names.h"

#include <fmt/core.h>

#include <array>
#include <span>

#include "base/parse.h"

namespace warploom::decoder {
namespace {

using Pair = std::array<std::string_view, 2>;
constexpr int gguf_side = 0, transformers_side = 1;

constexpr Pair layer_prefix{"blk.", "model.layers."};
constexpr auto outer_names = std::to_array<Pair>({
    {"token_embd.weight", "model.embed_tokens.weight"},
    {"output_norm.weight", "model.norm.weight"},
    {"output.weight", "lm_head.weight"},
    {"rope_freqs.weight", "model.rope_freqs.weight"},
});
constexpr auto layer_scopes = std::to_array<Pair>({
    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj"},
    {"attn_k", "self_attn.k_proj"},
    {"attn_v", "self_attn.v_proj"},
    {"attn_output", "self_attn.o_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
});
// In transformers, one name stands for different norms in Gemma and in the others.
constexpr auto usual_norms = std::to_array<Pair>({{"ffn_norm", "post_attention_layernorm"}});
constexpr auto gemma_norms = std::to_array<Pair>({
    {"post_attention_norm", "post_attention_layernorm"},
    {"ffn_norm", "pre_feedforward_layernorm"},
    {"post_ffw_norm", "post_feedforward_layernorm"},
});

std::optional<std::string> look_up(std::span<const Pair> pairs, std::string_view name, int from) {
  for (const Pair& pair : pairs) {
    if (pair[from] == name) return std::string(pair[1 - from]);
  }
  return std::nullopt;
}

std::optional<std::string> translate(std::string_view architecture, std::string_view name,
                                     int from) {
  if (!name.starts_with(layer_prefix[from])) return look_up(outer_names, name, from);
  name.remove_prefix(layer_prefix[from].size());
  const std::string_view layer = take_until(name, '.');
  if (!parse_count(layer) || !(name.ends_with(".weight") || name.ends_with(".bias"))) {
    return std::nullopt;
  }
  const std::string_view scope = name.substr(0, name.rfind('.'));
  std::optional<std::string> other = look_up(layer_scopes, scope, from);
  if (!other && architecture == "gemma3") other = look_up(gemma_norms, scope, from);
  if (!other && architecture != "gemma3") other = look_up(usual_norms, scope, from);
  if (!other) return std::nullopt;
  return fmt::format("{}{}.{}{}", layer_prefix[1 - from], layer, *other, name.substr(scope.size()));
}

}  // namespace

std::optional<std::string> name_from_gguf(std::string_view architecture, std::string_view name) {
  return translate(architecture, name, gguf_side);
}

std::optional<std::string> name_to_gguf(std::string_view architecture, std::string_view name) {
  return translate(architecture, name, transformers_side);
}

}  // namespace warploom::decoder
